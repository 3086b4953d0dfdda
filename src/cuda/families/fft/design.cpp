#include "cuda/families/fft/design.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace haloconv::cuda::fft {
namespace {

using core::ceil_div;
using kernels::fft::kRadixBits;

constexpr int kLeastBits = 9, kLeastIdleBits = 4;
constexpr Index kUsualScratch = Index{64} << 20, kMostScratch = Index{192} << 20, kMostPartialBytes = Index{48} << 20;
constexpr Index kMostSlabs = 2048, kMostBlocks = Index{1} << 30;

bool set_levels(Design& d, const core::Gpu& gpu) {
  const auto bits = [](Index count) { return std::countr_zero(static_cast<std::uint64_t>(count)); };
  Level level{.bits = {bits(d.tile[0]), bits(d.tile[1]), bits(d.tile[2] / 2)}, .block_bits = 13};
  const int most = level.shared_bytes() <= gpu.shared_bytes ? 13 : 12, all = level.tile_bits();
  if (all < kLeastBits || all > 2 * most - kLeastIdleBits) return false;
  // Smaller blocks overlap each other's loads, so two levels take the largest only when they must.
  const int usual = all + kLeastIdleBits > 2 * 12 ? most : 12;
  level.block_bits = all <= most ? all : std::min(usual, all - kRadixBits);
  d.inner = level;
  if (all <= most) return true;
  const int outer_bits = all - level.block_bits;
  level.block_bits = std::max(12, outer_bits + kLeastIdleBits);
  level.idle_bits = level.block_bits - outer_bits;
  d.outer = level;
  return true;
}

bool set_slabs(Design& d, const Layer& layer, const core::Gpu& gpu) {
  const Index pairs = layer.image_channels * layer.cell_channels, gradient_bytes = 4 * layer.filter.elements();
  const Index threads = layer.groups * pairs << (d.inner.tile_bits() - kRadixBits);
  const Index wanted_splits = std::min(Index{1024} * gpu.multiprocessors / threads, kMostPartialBytes / gradient_bytes);
  d.splits = layer.is_wgrad ? std::clamp<Index>(wanted_splits, 1, d.tiles) : 1;

  // Spectra of one group: those that every slab has, and those that each tile adds.
  const Index fixed = layer.is_wgrad ? (d.outer ? pairs * d.splits : 0) : pairs;
  const Index each =
      (d.stores_image() ? layer.image_channels : 0) + (layer.is_wgrad || d.outer ? layer.cell_channels : 0);
  const Index usual = std::min(kUsualScratch, gpu.memory_bytes / 128) / d.spectrum_bytes();
  const Index room = std::clamp(2 * (fixed + each), usual, kMostScratch / d.spectrum_bytes());
  if (fixed + each > room) return false;
  const auto evened = [](Index count, Index most) {
    return ceil_div(count, ceil_div(count, std::max<Index>(most, 1)));
  };
  d.slab_tiles = evened(d.tiles, each == 0 ? d.tiles : (room - fixed) / each);
  d.slab_groups = evened(layer.groups, room / (fixed + each * d.slab_tiles));
  d.splits = ceil_div(d.slab_tiles, ceil_div(d.slab_tiles, d.splits));

  const Index rounds = ceil_div(d.tiles, d.slab_tiles), copies = layer.is_wgrad ? rounds * d.splits : 1;
  d.partials = copies > 1 || layer.is_wgrad_slab ? copies : 0;
  return d.partials * gradient_bytes <= kMostPartialBytes &&
         rounds * ceil_div(layer.groups, d.slab_groups) <= kMostSlabs;
}

}  // namespace

Product product_of(const Layer& layer, Index tiles) {
  if (layer.is_wgrad) return {layer.image_channels, layer.cell_channels, tiles};
  return {tiles, layer.cell_channels, layer.image_channels};
}

std::optional<Design> design_of(const Layer& layer, const core::Gpu& gpu, const Tile& tile) {
  Design d{.tile = tile, .tiles = layer.batch(), .transforms_image = layer.cell_channels == 1};
  const std::array axes = axes_of(layer);
  for (int a = 0; a < 3; ++a) {
    if (tile[a] < axes[a].taps || !std::has_single_bit(static_cast<std::uint64_t>(tile[a]))) return std::nullopt;
    d.steps[a] = tile[a] - axes[a].taps + 1;
    d.counts[a] = ceil_div(axes[a].cell_size, d.steps[a]);
    d.tiles *= d.counts[a];
  }
  if (tile[2] < 2 || !set_levels(d, gpu)) return std::nullopt;
  const Index channels = layer.groups * std::max(layer.image_channels, layer.cell_channels);
  if (d.tiles > (kMostBlocks >> d.inner.chunk_bits()) / channels || !set_slabs(d, layer, gpu)) return std::nullopt;
  return d;
}

core::Estimate estimate_of(const Layer& layer, const core::Gpu& gpu, const Design& d) {
  const Product p = product_of(layer, d.tiles);
  const double points = std::ldexp(1.0, d.inner.tile_bits()), groups = layer.groups;
  const double images = groups * p.m * p.r, others = groups * p.n * p.r;
  const double outputs = groups * p.m * p.n * std::max<Index>(d.partials, 1), products = groups * p.m * p.n * p.r;
  const double stages = d.inner.stages() + (d.outer ? d.outer->stages() : 0), levels = d.outer ? 2 : 1;
  const double slabs = 1.0 * ceil_div(layer.groups, d.slab_groups) * ceil_div(d.tiles, d.slab_tiles);
  const double launches = slabs * (levels * 3 - (d.transforms_image ? 1 : 0)) + (d.partials > 0 ? 1 : 0);
  // Each element of a tensor whose columns are not adjacent takes up to a whole sector.
  const auto bytes_of = [&](const core::View& view) {
    return std::min<double>(layer.column.stride_in(view) * layer.element_bytes(), 32) * view.elements();
  };
  const double transformed = (images + others + outputs) * points;
  const double stored =
      (others * levels + images * (levels - (d.transforms_image ? 1 : 0)) + outputs * (levels - 1)) * points;
  const double blocks = outputs / slabs * std::ldexp(1.0, d.inner.chunk_bits());
  const double busy = std::min<double>(gpu.multiprocessors, blocks);  // While products are summed.
  const std::vector<float> terms{
      static_cast<float>(transformed * stages / gpu.multiprocessors),
      static_cast<float>(transformed / gpu.multiprocessors),
      static_cast<float>(stored / gpu.multiprocessors),
      static_cast<float>(products * points * (d.transforms_image ? 1 : 2) / busy),
      static_cast<float>((bytes_of(layer.image) + bytes_of(layer.cells)) / gpu.multiprocessors),
      static_cast<float>(slabs * ceil_div(product_of(layer, d.slab_tiles).r, d.splits) * (d.transforms_image ? 4 : 1)),
      static_cast<float>(launches),
      1};
  // Cycles for each, fitted to timings on an H100.
  constexpr std::array kCosts{0.17, 0.15, 0.5, 0.25, 0.03, 800.0, 6000.0, 5000.0};
  return {std::inner_product(kCosts.begin(), kCosts.end(), terms.begin(), 0.0), terms};
}

}  // namespace haloconv::cuda::fft
