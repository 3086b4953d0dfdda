// Estimates a design's time on an H100, in cycles, from its products, its gathers and its waves.

#include <array>

#include "cuda/families/dense/numbers.hpp"
#include "cuda/families/dense/tensor.hpp"
#include "cuda/families/gemm_wgmma/design.hpp"
#include "cuda/families/implicit/products.hpp"

namespace haloconv::cuda::gemm_wgmma {
namespace {

using core::Index;
using kernels::implicit::Numbers;
using kernels::implicit::Product;

constexpr double kFirstLaunchCycles = 9000, kNextLaunchCycles = 4000, kSiblingCycles = 2500;
constexpr double kMemoryRate = 1650, kSectorCycles = 1.0;

Index offset_of(const Numbers& numbers, int which, int number) {
  Index offset = 0;
  for (const auto& digit : numbers.digits) {
    if (digit.radix.value == 1) continue;
    offset += number % digit.radix.value * digit.strides[which];
    number /= digit.radix.value;
  }
  return offset;
}

// What one access of a warp touches, on average.
struct Footprint {
  double lines, sectors;
};

// Eight lanes are `row_run` rows apart, and four lanes `across_run` terms or columns.
Footprint footprint_of(const Numbers& rows, int row_run, const Numbers& across, int across_run, int which,
                       Index element_bytes, int vector) {
  constexpr int kSamples = 4;
  int lines = 0, sectors = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    std::array<Index, 4> others{};
    for (int i = 0; i < 4; ++i) others[i] = offset_of(across, which, (4 * sample + i) * across_run);
    std::array<Index, 32> bytes{};
    for (int row = 0; row < 8; ++row) {
      const Index offset =
          offset_of(rows, which, (8 * sample + row) * row_run) + (vector == 1 && which == 0 ? 5 * sample : 0);
      for (int i = 0; i < 4; ++i) bytes[4 * row + i] = (offset + others[i]) * element_bytes;
    }
    std::ranges::sort(bytes);
    for (int i = 0; i < 32; ++i) {
      lines += i == 0 || bytes[i] / 128 != bytes[i - 1] / 128 ? 1 : 0;
      sectors += i == 0 || bytes[i] / 32 != bytes[i - 1] / 32 ? 1 : 0;
    }
  }
  return {1.0 * lines / kSamples, 1.0 * sectors / kSamples};
}

// A product writes all phases of a row only if they have equally many taps. Where channels start within a sector, the
// more of them a tile has, the less likely L2 is to join the parts.
double split_sector_bytes(const Design& design) {
  const core::Convolution& c = design.form->convolution;
  if (c.pass == core::Pass::weight_gradient || design.partials() > 1) return 0;
  const core::View& output = implicit::output_of(c);
  const Index size = core::size_of(c.dtype);
  const bool parts_rows = c.pass == core::Pass::data_gradient && c.filter()[2] % c.stride[2] != 0;
  const bool is_ragged = output.strides[1] * size % 32 != 0 && core::product(c.stride) == 1;
  return dense::split_sector_bytes(output, size,
                                   parts_rows  ? (size == 2 ? 4.5 : 3)
                                   : is_ragged ? 0.4 + design.shape.columns / 400.0
                                               : 0);
}

// Where taps are adjacent, each phase packs a part of every sector of the filter. L2 spares a small one the rereading.
double reread_filter_bytes(const Design& design) {
  constexpr double kCachedBytes = 24 << 20;
  const core::Convolution& c = design.form->convolution;
  if (c.pass != core::Pass::data_gradient || c.w.strides[1] == 1 || design.form->in_place) return 0;
  const double bytes = 1.0 * c.w.elements() * core::size_of(c.dtype);
  return (design.products().size() - 1.0) * std::max(bytes - kCachedBytes, 0.0);
}

}  // namespace

core::Estimate estimate(const Design& design, const core::Gpu& gpu) {
  const core::Convolution& c = design.form->convolution;
  const auto& shape = design.shape;
  const auto& v = shape.vectors;
  const Product& first = design.products()[0];
  const Index size = core::size_of(c.dtype);
  const int load_vector = v.load_rows * v.load_terms, store_vector = v.store_rows * v.store_columns;
  const Footprint load = footprint_of(first.rows, shape.row_run(), first.terms, shape.term_run(), 0, size, load_vector);
  const Footprint store = footprint_of(first.rows, shape.row_run(), first.columns, shape.column_run(), 1,
                                       design.partials() > 1 ? 4 : size, store_vector);
  const double bytes = static_cast<double>(size), passes = shape.parts == 2 ? 3 : 1;
  // Of one stage.
  const double blocks = shape.steps * shape.blocks * shape.roles.consumers,
               loads = blocks * 2 * shape.step_terms / load_vector;
  const double tensor = 1.15 * blocks * passes * shape.columns / 2;
  const double shared = blocks * passes * shape.columns / 4 + loads * load.lines + shape.panel_bytes() / 128.0;
  const double issue = loads / 4 * 5 + blocks * (shape.parts == 2 ? 44 : 6);
  // Channels last, a weight gradient's tile spans few taps, so L1 has little of what it gathers.
  const bool misses_l1 = c.pass == core::Pass::weight_gradient && c.x.strides[1] == 1;
  const double traffic = misses_l1 ? loads * load.sectors * kSectorCycles : 0;
  const double stage = dense::overlapped({tensor, shared, issue, traffic, 900});
  const double stores = shape.rows() * shape.columns / 32.0 / store_vector;
  const double ends = 800 + stores * std::max(store.lines, store.sectors);

  double work = 0, longest = 0, stages = 0, all_waves = 0, packed = 0, items = 0, all_stages = 0;
  const bool has_siblings = design.products().size() > 1;
  for (const Product& p : design.products()) {
    const Index tiles = design.tiles(p) * design.knobs.splits;
    // Siblings fill each other's last waves.
    const double waves = has_siblings ? 1.0 * tiles / gpu.multiprocessors
                                      : 1.0 * design.rounds * core::ceil_div(tiles, gpu.multiprocessors);
    const auto each = static_cast<double>(core::ceil_div(design.round_stages(p), design.knobs.splits));
    stages += waves * each;
    all_waves += waves;
    items += static_cast<double>(design.tiles(p) * design.partials());
    all_stages += static_cast<double>(design.tiles(p) * design.stages(p));
    work += waves * (each * stage + ends) + (has_siblings ? kSiblingCycles * std::min(waves, 1.0) : 0);
    longest = std::max(longest, std::ceil(waves) * (each * stage + ends));
    packed += static_cast<double>(design.rounds * design.packed_bytes(p));
  }
  const double main = has_siblings ? dense::overlapped({1.1 * work, longest}) : work;
  const double packing = static_cast<double>(design.rounds) * (design.form->in_place ? 1 : 2) * kNextLaunchCycles +
                         (design.products().size() - 1.0) * kSiblingCycles +
                         (2 * packed + reread_filter_bytes(design)) / kMemoryRate;
  const auto outputs = static_cast<double>(implicit::output_of(c).elements());
  const double memory =
      (static_cast<double>(c.x.elements() + c.y.elements() + c.w.elements()) * bytes + split_sector_bytes(design)) /
      kMemoryRate;
  const double summing = design.partials() > 1
                             ? kNextLaunchCycles + 8 * outputs * static_cast<double>(design.partials()) / kMemoryRate
                             : 0;
  const std::array terms{stages,
                         all_waves,
                         items,
                         all_stages,
                         loads,
                         load.lines,
                         load.sectors,
                         stores,
                         store.lines,
                         store.sectors,
                         memory,
                         packed,
                         outputs,
                         1.0 * design.rounds,
                         1.0 * design.products().size(),
                         1.0 * v.load_rows,
                         1.0 * v.load_terms,
                         1.0 * v.store_rows,
                         1.0 * v.store_columns,
                         1.0 * shape.stages,
                         1.0 * first.rows.count,
                         1.0 * first.columns.count,
                         1.0 * first.terms.count,
                         1.0 * design.column_tiles(first)};
  return {kFirstLaunchCycles - kNextLaunchCycles + dense::overlapped({main, memory}) + packing + summing,
          {terms.begin(), terms.end()}};
}

}  // namespace haloconv::cuda::gemm_wgmma
