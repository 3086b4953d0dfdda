#include "cuda/families/grouped/cost.hpp"

#include <cmath>

#include "cuda/families/ordinary_cores.hpp"

namespace haloconv::cuda::grouped {
namespace {

using core::ceil_div;
using kernels::grouped::Window;

constexpr Index kMostScratch = Index{48} << 20;
// Tensor cores round their sums toward zero, so a chain of terms is kept this short where the scratch allows.
constexpr Index kLongestChain = 1 << 16;

// In cycles of one multiprocessor of an H100.
constexpr double kBytesPerCycle = 12.5, kCyclesPerMma = 1.5;
constexpr double kBlockStart = 2000, kUnitStart = 1500;

// What one step of one block asks of each resource.
struct Load {
  double memory = 0, instructions = 0, shared = 0, tensor = 0;
};

// `own_pixels` come from memory, and the rest, which other blocks read too, mostly from the L2 cache.
void add_mover(Load& load, const Geometry& g, const Block& b, const Window& w, const Access& access, double planes,
               double own_pixels) {
  const double size = g.element_bytes(), pixels = w.rows * w.columns.value;
  const bool whole_pixels = (access.bytes != 0 && w.block_channels == w.channels);
  const double columns = w.columns.value * g.fold(), area = w.rows * columns;
  const bool whole_rows = columns >= w.sizes[2] && w.strides[1] == w.sizes[2] * w.strides[2];
  double run = size * (w.channel_stride == 1 ? w.block_channels : 1);
  if (whole_pixels || w.strides[2] == 1) run *= whole_rows ? area : columns;
  const double bytes = planes * w.block_channels * size * (0.75 * own_pixels * g.fold() + 0.25 * area);
  load.memory += bytes * (1 + 16 / run) / kBytesPerCycle;
  load.instructions += b.tiling.warps * access.slots * (access.bytes != 0 ? 6 * planes : 15 + 5 * g.chunk()) / 4;
  load.shared += planes * w.chunks * pixels * (access.bytes != 0 ? 2.0 / access.bytes : 0.5);
}

void add_arithmetic(Load& load, const Geometry& g, const Block& b) {
  const Tiling& t = b.tiling;
  const double warps = b.params.cell_warps * b.params.cells.chunks, rounds = g.correlates ? 1 : b.params.rounds;
  const double loads = warps * rounds * b.fragments * t.strips;
  const double multiplies = loads * g.lags() * (g.outputs() == 1 ? 1 : 0.6 * g.outputs());
  const double weights = g.correlates || t.hold != 0 ? 0 : warps * rounds * g.taps();
  const double results = g.correlates ? 0 : warps * t.strips * g.outputs() * (g.tensor_cores ? 4 : 1);
  // A strip that wraps round a row, or skips pixels, meets a bank twice.
  const double conflicts = g.column.step > 1 ? 2 : t.columns % 8 == 0 ? 1 : 1 + std::min(1.0, 7.0 / t.columns);
  load.instructions += (2 * loads + multiplies + weights + 3.5 * results + 70 * t.warps) / 4;
  load.shared += loads * conflicts * (g.tensor_cores ? 4 : 1) + weights + results;
  load.tensor = g.tensor_cores ? multiplies * kCyclesPerMma : 0;
}

double step_cycles(const Geometry& g, const Block& b) {
  const Tiling& t = b.tiling;
  const double cells = t.rows * t.columns;
  Load load;
  add_mover(load, g, b, b.params.image, b.image, g.planes(), cells * g.row.step * g.column.step / t.parts);
  add_mover(load, g, b, b.params.cells, b.cells, g.march.spread, cells * g.row.spread * g.column.spread / t.parts);
  add_arithmetic(load, g, b);
  const double most = std::max({load.memory, load.instructions, load.shared, load.tensor});
  return 0.75 * most + 0.25 * (load.memory + load.instructions + load.shared + load.tensor);
}

}  // namespace

std::optional<Schedule> best_schedule(const Geometry& g, const core::Gpu& gpu, const Block& b) {
  const Index room = gpu.multiprocessors * b.resident, march = g.march_cells();
  const Index worker_bytes = b.params.cell_warps * g.fold() * g.filter_elements() * sum_bytes(g.dtype);
  const Index most_workers = g.correlates ? kMostScratch / worker_bytes : (Index{1} << 30) / b.siblings;
  if (most_workers == 0) return std::nullopt;
  const double terms = 1.0 * b.tiles * march * b.tiling.strips * g.strip_cells();
  const Index least_workers = g.correlates ? static_cast<Index>(std::min(terms / kLongestChain, 0x1p30)) + 1 : 1;
  const double step = step_cycles(g, b), latency = b.stages > 2 ? 400 : 1000;

  std::optional<Schedule> best;
  const auto consider = [&](Index wanted_segments, Index wanted_workers) {
    const Index length = ceil_div(march, std::clamp<Index>(wanted_segments, 1, march));
    const Index segments = ceil_div(march, length), units = b.tiles * segments;
    const Index workers = std::min({std::max(wanted_workers, least_workers), units, most_workers});
    const Index blocks = ceil_div(workers * b.siblings, gpu.multiprocessors);
    const auto wave = [&](Index together) {
      const double unit = kUnitStart + (length + g.lags() - 1) * std::max(together * step, step + latency);
      return together == 0 ? 0 : kBlockStart + ceil_div(units, workers) * unit;
    };
    const Index waves = blocks / b.resident;
    double cycles = waves * wave(b.resident) + wave(blocks % b.resident);
    if (g.correlates) cycles += 1.0 * workers * worker_bytes / (kBytesPerCycle * gpu.multiprocessors);
    if (!best || cycles < best->cycles) best = {segments, workers, cycles};
  };
  for (const Index half_waves : {0, 1, 2, 4, 6, 8, 12, 16}) {
    const Index segments = half_waves * room / (2 * b.tiles * b.siblings);
    consider(segments, room / b.siblings);
    consider(segments, most_workers);
  }
  return best;
}

}  // namespace haloconv::cuda::grouped
