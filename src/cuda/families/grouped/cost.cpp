#include "cuda/families/grouped/cost.hpp"

#include <cmath>

#include "cuda/families/ordinary_cores.hpp"

// Costs are in cycles of an H100. The constants are fitted to its timings of several hundred configs.
namespace haloconv::cuda::grouped {
namespace {

using core::ceil_div;
using kernels::grouped::Window;

constexpr Index kMostScratch = Index{48} << 20;
// Tensor cores round their sums toward zero, so a chain of terms is kept this short where the scratch allows.
constexpr Index kLongestChain = 1 << 16;

constexpr double kBytesPerCycle = 12;  // For one multiprocessor.
constexpr double kBlockStart = 2600, kUnitStart = 900;

// Between the largest and the sum: resources overlap, but not perfectly.
double overlapped(double a, double b, double c = 0) { return std::cbrt(a * a * a + b * b * b + c * c * c); }

// A tensor's bytes, counted dearer where they come in short runs or 16-bit pieces.
double traffic(const Geometry& g, const Window& w, const Access& access) {
  const double size = g.element_bytes(), columns = std::min<double>(w.columns.value * g.fold(), w.sizes[2]);
  const bool whole_rows = columns == w.sizes[2] && w.strides[1] == w.sizes[2] * w.strides[2];
  double run = size * (w.channel_stride == 1 ? w.block_channels : 1);
  if ((access.bytes != 0 && w.block_channels == w.channels) || w.strides[2] == 1)
    run *= columns * (whole_rows ? w.rows : 1);
  const double bytes = size * g.outer.cells.size * w.channels * w.sizes[0] * w.sizes[1] * w.sizes[2];
  return bytes * (1 + 11 / run + (access.bytes == 0 && access.pixels * size < 4 ? 0.8 : 0));
}

// Bytes that several blocks read mostly come from the L2 cache.
double reread(double times) { return 1 + 0.27 * (times - 1); }

struct Step {
  double busy = 0;     // How long one block keeps a multiprocessor's scarcest resource.
  double latency = 0;  // How long one warp takes on its own.
};

Step step_of(const Geometry& g, const Block& b) {
  const Tiling& t = b.tiling;
  double moving = 0, shared = 0;  // Instructions of a warp; cycles of shared memory for the block.
  const auto add_mover = [&](const Window& w, const Access& access, double planes) {
    moving += access.slots * (access.bytes != 0 ? 12 * planes : 10 + 3.5 * g.chunk());
    shared += planes * (access.bytes != 0 ? 4.5 * t.warps * access.slots : 0.42 * w.chunks * w.rows * w.columns.value);
  };
  add_mover(b.params.image, b.image, g.planes());
  add_mover(b.params.cells, b.cells, g.march.spread);

  const double warps = b.params.cell_warps * b.params.cells.chunks, rounds = g.correlates ? 1 : b.params.rounds;
  const double loads = rounds * b.fragments * t.strips;
  const double multiplies = loads * g.lags() * g.lane_inputs() * (g.outputs() == 1 ? 1 : 0.6 * g.outputs());
  const double weights = g.correlates || t.hold != 0 ? 0 : rounds * g.taps();
  const double results = g.correlates ? 0 : t.strips * g.outputs() * (g.tensor_cores ? 4 : 1);
  const double computing = 2 * loads + multiplies + weights + 2.5 * results, mmas = g.tensor_cores ? multiplies : 0;
  // A strip that wraps round a row, or skips pixels, meets a bank twice.
  const double conflicts = g.column.step > 1 ? 2 : t.columns % 8 == 0 ? 1 : 1 + std::min(1.0, 7.0 / t.columns);
  const double load_cycles = g.tensor_cores ? 4 : g.lane_inputs() > 1 ? 2 : 1;
  shared += warps * (loads * conflicts * load_cycles + weights + results);
  return {overlapped(0.29 * (warps * computing + t.warps * (moving + 42)), shared, 1.45 * warps * mmas),
          (b.image.bytes != 0 ? 280 : 560) + 2.9 * moving + 1.25 * computing + 5.1 * mmas};
}

}  // namespace

std::optional<Schedule> best_schedule(const Geometry& g, const core::Gpu& gpu, const Block& b) {
  const Tiling& t = b.tiling;
  const Index room = gpu.multiprocessors * b.resident, march = g.march_cells();
  const Index worker_bytes = b.params.cell_warps * g.fold() * g.filter_elements() * sum_bytes(g.dtype);
  const Index most_workers = g.correlates ? kMostScratch / worker_bytes : (Index{1} << 30) / b.siblings;
  if (most_workers == 0) return std::nullopt;
  const double terms = 1.0 * b.tiles * march * t.strips * g.strip_cells();
  const Index least_workers = g.correlates ? static_cast<Index>(std::min(terms / kLongestChain, 0x1p30)) + 1 : 1;

  const Step step = step_of(g, b);
  const Window& image = b.params.image;
  const double halo = 1.0 * image.rows * image.columns.value / (t.rows * t.columns * g.row.step * g.column.step);
  const double image_bytes = traffic(g, image, b.image), cell_bytes = traffic(g, b.params.cells, b.cells);
  const double bandwidth = kBytesPerCycle * gpu.multiprocessors;
  // Staging the weights, or storing the sums.
  const double ends = t.warps * (g.correlates ? 12.0 * b.fragments * g.lags() : 4.8 * b.params.rounds * g.taps());

  std::optional<Schedule> best;
  const auto consider = [&](Index wanted_segments, Index wanted_workers) {
    const Index length = ceil_div(march, std::clamp<Index>(wanted_segments, 1, march)), steps = length + g.lags() - 1;
    const Index segments = ceil_div(march, length), units = b.tiles * segments;
    const Index workers = std::min({std::max(wanted_workers, least_workers), units, most_workers});
    const auto wave = [&](Index blocks) {
      const double unit = kUnitStart + steps * (overlapped(blocks * step.busy, step.latency) + 0.14 * step.busy);
      return blocks == 0 ? 0 : kBlockStart + blocks * ends + ceil_div(units, workers) * unit;
    };
    const Index blocks = ceil_div(workers * b.siblings, gpu.multiprocessors), waves = blocks / b.resident;
    const double working = waves * wave(b.resident) + wave(blocks % b.resident);
    const double memory =
        (image_bytes * reread(halo * t.parts * steps / length) + cell_bytes * reread(t.parts)) / bandwidth;
    const double partials = g.correlates ? 4.8 * workers * worker_bytes / bandwidth : 0;
    const double cycles = std::sqrt(std::hypot(working * working, memory * memory)) + partials;
    if (!best || cycles < best->cycles) best = {segments, workers, cycles};
  };
  for (const Index half_waves : {0, 2, 4, 6, 8, 16}) {
    const Index segments = half_waves * room / (2 * b.tiles * b.siblings);
    if (half_waves > 0 && segments <= 1) continue;
    consider(segments, room / b.siblings);
    consider(segments, most_workers);
  }
  if (room / (2 * b.tiles * b.siblings) > 1) consider(room / (2 * b.tiles * b.siblings), most_workers);
  return best;
}

}  // namespace haloconv::cuda::grouped
