#include "cuda/families/direct/cost.hpp"

#include <algorithm>
#include <cmath>

#include "cuda/families/ordinary_cores.hpp"

// Costs are in cycles of a multiprocessor. The constants are fitted to timings on an H100.
namespace haloconv::cuda::direct {
namespace {

using core::ceil_div;
using kernels::direct::Patch;

constexpr Index kMostScratch = Index{32} << 20, kMostSplits = 1 << 12;

// What a block does in one turn of its loop, or once at its ends.
struct Work {
  double products = 0, reads = 0, items = 0, copies = 0;  // Instructions of warps, but for the loaders' items.
  double banks = 0;                                       // Cycles of shared memory.
  double sectors = 0;                                     // Bytes to and from the L2 cache.
  double waits = 0;                                       // For memory, one after another.

  double instructions() const { return 1.15 * products + 1.5 * reads + 55 * items + 5 * copies; }
};

// Bytes move in sectors of 32.
double with_sectors(double bytes, double run_bytes) { return bytes * (run_bytes < 32 ? 32 / run_bytes : 1); }

// Of elements that are adjacent in memory, where a warp takes so many adjacent channels of each of its columns.
double run_of(const Layer& layer, const core::View& view, Index channels, Index columns) {
  const Index column_stride = layer.column.stride_in(view), run = view.strides[1] == 1 ? channels : 1;
  return static_cast<double>(run >= column_stride ? run * columns : run);
}

void add_patch(Work& work, const Layer& layer, const core::Gpu& gpu, const Shape& s, const Patch& patch,
               const core::View& view, Index channels, Index width) {
  const int run = width % patch.run == 0 && layer.align >= patch.run * layer.element_bytes() ? patch.run : 1;
  const Index vectors =
      patch.planes / patch.pack * (run > 1 ? ceil_div(patch.columns + patch.slack, run) : patch.columns);
  const Index threads = s.tiling.threads(),
              count = ceil_div(patch.rows, std::max<Index>(threads / vectors, ceil_div(patch.rows, 32)));
  const Index items = vectors * ceil_div(patch.rows, count), warps = ceil_div(items, 32);
  const bool is_async = gpu.arch >= 80 && layer.element_bytes() >= 4;
  const double elements = 1.0 * patch.planes * patch.rows * patch.columns;
  const Index own = patch.planes / s.tiling.groups, adjacent = own == channels ? patch.planes : std::min(own, channels);
  work.items += warps;
  work.copies += warps * count * (is_async ? 1 : 1.4 + 0.2 * run * patch.pack);
  work.banks += elements / 32 + warps * count;
  work.sectors += with_sectors(
      elements * layer.element_bytes(),
      run_of(layer, view, adjacent, patch.piece > 0 ? patch.piece : patch.columns) * layer.element_bytes());
  if (!is_async) work.waits += ceil_div(items, threads) * ceil_div(count, 10);
}

// Cycles of shared memory for one row of a warp's windows.
double window_banks(const Shape& s, const Patch& patch, int pitch, int teams) {
  const Tiling& t = s.tiling;
  const int columns = std::min(t.columns, std::max(32 / teams, 1)), strips = std::min(32 / (columns * teams), t.strips);
  const double words = std::max(1.0, std::min(32, columns * std::max(strips, 1)) * patch.pack / 32.0);
  const double floor = patch.pack > 1 ? 2 : 1;
  return std::max(floor, words * (pitch % 2 == 0 && patch.skew == 0 ? 2 : 1) *
                             (patch.pack == 1 && strips > 1 && !strips_interleave(t, patch.row_pitch) ? strips : 1));
}

// The share of the products that Planes::is_padding leaves: a band in the rectangle of cells by taps.
double unpadded_share(const Layer& layer, const Shape& s) {
  if (s.row_chunks() == 1) return 1;
  const Axis& a = layer.is_line() ? layer.column : layer.row;
  const double cells = 1.0 * a.cell_size * a.stride, taps = 1.0 * a.taps * a.dilation;
  const double row = 1.0 * a.spread * (layer.is_line() ? s.image.wrap : s.row.spacing());
  const double margin = row * (s.tiling.lane_rows + s.tiling.row_taps) / 2;
  const auto below = [&](double x) {
    const auto corner = [](double side) { return side > 0 ? side * side / 2 : 0; };
    return corner(x) - corner(x - cells) - corner(x - taps) + corner(x - cells - taps);
  };
  return (below(a.pad + a.image_size * a.spread + margin) - below(a.pad - margin)) / (cells * taps);
}

std::pair<Work, Work> forward_work(const Layer& layer, const core::Gpu& gpu, const Design& d) {
  const Shape& s = d.shape;
  const Tiling& t = s.tiling;
  const double warps = t.threads() / 32.0, planes = 1.0 * d.planes / d.stages, pack = s.image.pack;
  const double steps = 1.0 * s.column.cell_taps() / s.column_chunks();
  const double windows = warps * planes / pack * steps * unpadded_share(layer, s),
               window = t.lane_rows + t.row_taps - 1;
  const double taps = 1.0 * s.area / s.column.taps / (s.row.gap() * s.row.residues() * s.row_chunks());
  const double weights = std::ceil(taps * pack * t.lane_channels / 4);
  Work turn, ends;
  turn.products = windows * taps * pack * t.lane_rows * t.lane_channels;
  turn.reads =
      windows * (window + weights + 2 + (s.has_ragged_rows() ? 1.5 * taps : 0)) + 8 * warps * (planes / pack + 2);
  turn.banks =
      windows * (window * window_banks(s, s.image, s.cell_pitch(), s.cells.across != 0 ? t.slices : 1) + 2 * weights);
  add_patch(turn, layer, gpu, s, s.image, layer.image, layer.image_channels, layer.column.image_size);
  const Index filters = ceil_div(t.groups * t.channels() * t.planes * t.column_taps, 32);
  turn.items += filters;
  turn.copies += filters * t.row_taps;
  turn.banks += 4.0 * filters * t.row_taps;
  turn.sectors += 32.0 * filters * t.row_taps * layer.element_bytes();

  const double stores = warps * t.lane_rows * t.lane_channels / s.cells.pack;
  const Index adjacent = t.slices * s.cells.pack * (t.lane_channels == s.cells.pack ? t.groups : 1);
  ends.items = warps * (2 + 0.2 * t.lane_channels);
  ends.copies = stores * (0.8 + 0.2 * s.cells.pack);
  ends.banks = stores * s.cells.pack;
  ends.sectors = with_sectors(32.0 * stores * s.cells.pack * layer.element_bytes(),
                              run_of(layer, layer.cells, adjacent, t.columns) * layer.element_bytes());
  return {turn, ends};
}

std::pair<Work, Work> wgrad_work(const Layer& layer, const core::Gpu& gpu, const Design& d) {
  const Shape& s = d.shape;
  const Tiling& t = s.tiling;
  const double warps = t.threads() / 32.0, strips = warps * t.turns * unpadded_share(layer, s);
  const double sums = t.lane_planes * t.lane_column_taps() * t.row_taps * t.lane_channels;
  const double image_reads =
      strips * t.lane_planes / s.image.pack * t.lane_column_taps() * (t.lane_rows + t.row_taps - 1);
  const double cell_reads = strips * t.lane_channels / s.cells.pack * t.lane_rows;
  Work turn, ends;
  turn.products = strips * sums * t.lane_rows;
  turn.reads = image_reads + cell_reads + 8 * strips + 30 * warps;
  turn.banks = image_reads * window_banks(s, s.image, s.cell_pitch(), 1) + cell_reads * window_banks(s, s.cells, 1, 1);
  add_patch(turn, layer, gpu, s, s.image, layer.image, layer.image_channels, layer.column.image_size);
  add_patch(turn, layer, gpu, s, s.cells, layer.cells, layer.cell_channels, layer.column.cell_size);
  ends.items = warps * (2 + sums / std::min(t.columns * t.strips, 32));
  ends.copies = warps * sums;
  return {turn, ends};
}

// Between the largest and the sum: resources overlap, but not perfectly.
double overlapped(double a, double b, double c, double d) {
  return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b + c * c * c * c + d * d * d * d));
}

}  // namespace

std::optional<Option> option_of(const Layer& layer, const core::Gpu& gpu, const Design& d, bool whole) {
  const auto [turn, ends] = layer.is_wgrad ? wgrad_work(layer, gpu, d) : forward_work(layer, gpu, d);
  const Index resident = d.shape.min_blocks, room = resident * gpu.multiprocessors, all_turns = d.turns(layer);
  const Index output_bytes = layer.output().elements() * sum_bytes(layer.dtype);
  const double warps = d.shape.tiling.threads() / 32.0, bytes_per_cycle = 12.5 * gpu.multiprocessors;
  const double bytes = (1.0 * layer.image.elements() + layer.cells.elements()) * layer.element_bytes();

  std::optional<Option> best;
  Index last = 0;
  const Index most = std::min({all_turns, kMostSplits, kMostScratch / output_bytes / (d.partials(layer, 2) / 2)});
  if (d.partials(layer, 1) > (whole ? 0 : kMostScratch / output_bytes)) return std::nullopt;
  for (const Index quarter_waves : {0, 1, 2, 4, 8, 16}) {
    const Index wanted = std::clamp<Index>(quarter_waves * room / (4 * d.blocks(layer)), 1, std::max<Index>(most, 1));
    const Index turns = ceil_div(all_turns, wanted), splits = ceil_div(all_turns, turns);
    if (std::exchange(last, splits) == splits || (whole && splits > 1)) continue;
    if (layer.is_wgrad_slab && d.partials(layer, splits) == 0) continue;
    const Index blocks = ceil_div(d.blocks(layer) * splits, gpu.multiprocessors);
    const double waves = std::max(1.0, 1.0 * blocks / resident), partials = d.partials(layer, splits);
    const double instructions = turns * turn.instructions() + ends.instructions();
    const double issue = blocks * instructions / 4, banks = blocks * (turns * turn.banks + ends.banks);
    const double memory = std::max(bytes / bytes_per_cycle, blocks * (turns * turn.sectors + ends.sectors) / 24);
    const double turn_latency = std::max(1.5 * turn.instructions() / warps, 1200.0) + 800 * turn.waits;
    const double latency = waves * (1000 + turns * turn_latency + 1.5 * ends.instructions() / warps);
    const double summing =
        partials > 0 ? 4000 + (2 * partials + 20) * static_cast<double>(output_bytes) / bytes_per_cycle : 0;
    const double cycles = 8000 + overlapped(issue, banks, memory, latency) + summing;
    if (best && cycles >= best->cycles) continue;
    const std::array<double, 20> terms{1.0 * blocks,
                                       1.0 * resident,
                                       warps,
                                       1.0 * turns,
                                       turn.products,
                                       turn.reads,
                                       turn.items,
                                       turn.copies,
                                       turn.banks,
                                       turn.sectors,
                                       turn.waits,
                                       ends.items,
                                       ends.copies,
                                       ends.banks,
                                       ends.sectors,
                                       bytes,
                                       partials,
                                       1.0 * output_bytes,
                                       1.0 * d.shared_bytes,
                                       1.0 * d.blocks(layer) * splits};
    best = Option{d.shape.tiling, splits, cycles, {}};
    std::ranges::copy(terms, best->terms.begin());
  }
  return best;
}

}  // namespace haloconv::cuda::direct
