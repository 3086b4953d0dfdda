#include "cuda/families/grouped/cost.hpp"

#include <cmath>
#include <utility>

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

// Work and memory overlap better.
double hidden(double working, double memory) {
  return std::sqrt(std::sqrt(working * working * working * working + memory * memory * memory * memory));
}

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

// Where channels are adjacent but go one at a time, each store touches every line of 32 pixels, and L2 takes each
// apart.
double scattered_stores(const Geometry& g, const Window& w, const Access& access) {
  constexpr double kBytesOfALine = 70;
  if (g.correlates || access.bytes != 0 || w.channel_stride != 1 || w.channels == 1) return 0;
  const double elements = 1.0 * g.outer.cells.size * w.channels * w.sizes[0] * w.sizes[1] * w.sizes[2];
  return elements * kBytesOfALine * std::min(w.strides[2] * g.element_bytes() / 128.0, 1.0);
}

// Bytes that several blocks read mostly come from the L2 cache.
double reread(double times) { return 1 + 0.27 * (times - 1); }

}  // namespace

Model::Step Model::step_of(const Geometry& g, const Block& b) {
  const Tiling& t = b.tiling;
  double moving = 0, shared = 0;  // Instructions of a warp; cycles of shared memory for the block.
  const auto add_mover = [&](const Window& w, const Access& access, double planes) {
    moving += access.slots * (access.bytes != 0 ? 12 * planes : 10 + 3.5 * g.chunk);
    shared += planes * (access.bytes != 0 ? 4.5 * t.warps * access.slots : 0.42 * w.chunks * w.rows * w.columns.value);
  };
  add_mover(b.params.image, b.image, g.planes);
  add_mover(b.params.cells, b.cells, g.march.spread);

  const double warps = b.params.cell_warps * b.params.cells.chunks, rounds = g.correlates ? 1 : b.params.rounds;
  const double loads = rounds * b.fragments * t.strips;
  const double multiplies = loads * g.lags * g.lane_inputs * (g.outputs() == 1 ? 1 : 0.6 * g.outputs());
  const double weights = g.correlates || t.hold != 0 ? 0 : rounds * g.taps();
  const double results = g.correlates ? 0 : t.strips * g.outputs() * (g.tensor_cores ? 4 : 1);
  const double computing = 2 * loads + multiplies + weights + 2.5 * results, mmas = g.tensor_cores ? multiplies : 0;
  // A strip that wraps round a row, or skips pixels, meets a bank twice.
  const double conflicts = g.column.step > 1 ? 2 : t.columns % 8 == 0 ? 1 : 1 + std::min(1.0, 7.0 / t.columns);
  const double load_cycles = g.tensor_cores ? 4 : g.lane_inputs > 1 ? 2 : 1;
  shared += warps * (loads * conflicts * load_cycles + weights + results);
  const double issue = 0.29 * (warps * computing + t.warps * (moving + 42)), tensor = 1.45 * warps * mmas;
  return {issue, shared, tensor, overlapped(issue, shared, tensor),
          (b.image.bytes != 0 ? 280 : 560) + 2.9 * moving + 1.25 * computing + 5.1 * mmas};
}

Model::Model(const Geometry& g, const core::Gpu& gpu, const Block& b)
    : g_(g),
      b_(b),
      multiprocessors_(gpu.multiprocessors),
      step_(step_of(g, b)),
      halo_(1.0 * b.params.image.rows * b.params.image.columns.value /
            (b.params.tile_cells * g.row.step * g.column.step)),
      image_bytes_(traffic(g, b.params.image, b.image)),
      cell_bytes_(std::max(traffic(g, b.params.cells, b.cells), scattered_stores(g, b.params.cells, b.cells))),
      ends_(b.tiling.warps * (g.correlates ? 12.0 * b.fragments * g.lags : 4.8 * b.params.rounds * g.taps())),
      full_pace_(pace(b.resident)) {}

// Of a step, where so many blocks share a multiprocessor.
double Model::pace(Index blocks) const { return overlapped(blocks * step_.busy, step_.latency) + 0.14 * step_.busy; }

double Model::memory_cycles(double steps, double length) const {
  const Index parts = b_.tiling.parts;
  return (image_bytes_ * reread(halo_ * parts * steps / length) + cell_bytes_ * reread(parts)) /
         (kBytesPerCycle * multiprocessors_);
}

// As if whole marches filled every wave.
double Model::least_cycles() const {
  const double waves = 1.0 * b_.tiles * b_.siblings / (multiprocessors_ * b_.resident);
  const double steps = g_.march_cells + g_.lags - 1;
  return hidden(kBlockStart + ends_ + kUnitStart * std::max(waves, 1.0) + waves * steps * full_pace_,
                memory_cycles(steps, g_.march_cells));
}

std::optional<Schedule> Model::best_schedule(double cutoff) const {
  const Geometry& g = g_;
  const Block& b = b_;
  const Index room = multiprocessors_ * b.resident, march = g.march_cells;
  const Index worker_bytes = b.params.cell_warps * g.fold() * g.filter_elements() * sum_bytes(g.dtype);
  const Index most_workers = g.correlates ? kMostScratch / worker_bytes : (Index{1} << 30) / b.siblings;
  if (most_workers == 0 || least_cycles() >= cutoff) return std::nullopt;
  const double terms = 1.0 * b.tiles * march * b.tiling.strips * g.strip_cells;
  const Index least_workers = g.correlates ? static_cast<Index>(std::min(terms / kLongestChain, 0x1p30)) + 1 : 1;

  std::optional<Schedule> best;
  std::pair<Index, Index> last;
  const auto consider = [&](Index wanted_segments, Index wanted_workers) {
    const Index length = ceil_div(march, std::clamp<Index>(wanted_segments, 1, march)), steps = length + g.lags - 1;
    const Index segments = ceil_div(march, length), units = b.tiles * segments;
    const Index workers = std::min({std::max(wanted_workers, least_workers), units, most_workers});
    if (std::exchange(last, {length, workers}) == std::pair{length, workers}) return;
    const Index turns = ceil_div(units, workers);
    const auto wave = [&](Index blocks, double step) {
      return kBlockStart + blocks * ends_ + turns * (kUnitStart + steps * step);
    };
    const Index blocks = ceil_div(workers * b.siblings, multiprocessors_);
    const Index waves = blocks / b.resident, rest = blocks % b.resident;
    const double full_waves = waves * wave(b.resident, full_pace_);
    // Most schedules lose even at the least pace, which needs no cube root.
    if (full_waves + (rest == 0 ? 0 : wave(rest, std::max(rest * step_.busy, step_.latency))) >= cutoff) return;
    const double working = full_waves + (rest == 0 ? 0 : wave(rest, pace(rest)));
    const double memory = memory_cycles(steps, length);
    const double partials = g.correlates ? 4.8 * workers * worker_bytes / (kBytesPerCycle * multiprocessors_) : 0;
    const double cycles = hidden(working, memory) + partials;
    if (cycles >= cutoff) return;
    cutoff = cycles;
    const double all_steps = 1.0 * blocks * turns * steps, rounds = waves + (rest > 0 ? 1 : 0);
    best = {segments,
            workers,
            cycles,
            {all_steps * step_.issue, all_steps * step_.shared, all_steps * step_.tensor,
             rounds * turns * steps * step_.latency, rounds * (kBlockStart + turns * kUnitStart), blocks * ends_,
             working, memory, partials, 1.0 * b.resident, 1.0 * b.image.bytes, 1.0 * b.cells.bytes, halo_}};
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
