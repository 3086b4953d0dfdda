#include "cpu/fft/design.hpp"

#include <algorithm>
#include <cmath>

namespace haloconv::cpu::fft {
namespace {

constexpr Index kMostReals = 1 << 20;
constexpr Index kUsualSlabBytes = Index{32} << 20, kMostSlabBytes = Index{128} << 20;

Tensor image_of(const core::View& view, Index groups) {
  return {.group = view.sizes[1] / groups * view.strides[1],
          .first = view.strides[0],
          .second = view.strides[1],
          .sizes = view.spatial(),
          .strides = {view.strides[2], view.strides[3], view.strides[4]}};
}

double cycles_of(const Layer& layer, const Design& d) {
  // For each point. Beyond the second-level cache, each stage of a transform waits for memory.
  constexpr double kStage = 3.5, kStageInMemory = 3, kCopy = 30, kProduct = 4, kCachedBits = 14;
  const double bits = std::log2(d.points()), tiles = d.tiles, pairs = layer.pairs();
  const double transform =
      kStage * bits + kStageInMemory * bits * std::clamp((bits - kCachedBits) / 3, 0.0, 1.0) + kCopy;
  const double transforms = pairs + tiles * (layer.image_channels + layer.cell_channels);
  return 1.0 * layer.groups * d.points() * (transforms * transform + tiles * pairs * kProduct);
}

}  // namespace

Layer::Layer(const core::Convolution& c)
    : is_wgrad(c.pass == core::Pass::weight_gradient),
      bias(c.bias && !is_wgrad),
      dtype(c.dtype),
      batch(c.batch()),
      groups(c.groups),
      image_channels(c.c_per_group()),
      cell_channels(c.k_per_group()),
      pad(c.pad),
      image(image_of(c.x, groups)),
      cells(image_of(c.y, groups)),
      filter(image_of(c.w, 1)) {
  filter.group = cell_channels * filter.first;
  if (c.pass != core::Pass::data_gradient) return;
  // The forward pass from y to x, with the filter transposed and reversed.
  std::swap(image, cells);
  std::swap(image_channels, cell_channels);
  std::swap(filter.first, filter.second);
  for (int a = 0; a < 3; ++a) {
    pad[a] = filter.sizes[a] - 1 - pad[a];
    filter.offset += (filter.sizes[a] - 1) * filter.strides[a];
    filter.strides[a] = -filter.strides[a];
  }
}

std::optional<Design> design_of(const Layer& layer, const Axes& tile) {
  Design d{.tile = tile, .tiles = layer.batch};
  if (1.0 * tile[0] * tile[1] * tile[2] > kMostReals) return std::nullopt;
  for (int a = 0; a < 3; ++a) {
    d.steps[a] = tile[a] - layer.filter.sizes[a] + 1;
    d.counts[a] = core::ceil_div(layer.cells.sizes[a], d.steps[a]);
    d.tiles *= d.counts[a];
  }
  d.spectra_of_a_tile = layer.image_channels + (layer.is_wgrad ? layer.cell_channels : 0);
  const Index least = layer.pairs() + d.spectra_of_a_tile, most = kMostSlabBytes / d.spectrum_bytes();
  if (least > most) return std::nullopt;
  const Index room = std::clamp(2 * least, kUsualSlabBytes / d.spectrum_bytes(), most);
  d.slab_tiles = std::min(d.tiles, (room - layer.pairs()) / d.spectra_of_a_tile);
  d.slab_groups = std::min(layer.groups, room / (layer.pairs() + d.slab_tiles * d.spectra_of_a_tile));
  d.cycles = cycles_of(layer, d);
  return d;
}

}  // namespace haloconv::cpu::fft
