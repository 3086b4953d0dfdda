#include "cuda/families/direct/layer.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace haloconv::cuda::direct {
namespace {

using core::Convolution;
using core::Pass;

Axis axis_of(const Convolution& c, int a) {
  const Index x = c.x.sizes[2 + a], y = c.y.sizes[2 + a], taps = c.filter()[a], dilation = c.dilation[a];
  if (c.pass != Pass::data_gradient) return {2 + a, x, y, taps, c.stride[a], 1, dilation, c.pad[a]};
  return {2 + a, y, x, taps, 1, c.stride[a], dilation, (taps - 1) * dilation - c.pad[a]};
}

bool is_pointwise(const Axis& a) {
  return a.taps == 1 && a.stride == 1 && a.spread == 1 && a.pad == 0 && a.image_size == a.cell_size;
}

bool can_merge(const Layer& layer, const Axis& outer, const Axis& inner) {
  const auto continues = [&](const core::View& view) {
    return outer.stride_in(view) == inner.cell_size * inner.stride_in(view);
  };
  return is_pointwise(outer) && is_pointwise(inner) && continues(layer.image) && continues(layer.cells);
}

}  // namespace

bool fits_32_bits(const Convolution& c) {
  constexpr Index kMostPositions = Index{1} << 28, kMostStep = 1 << 12;
  for (int a = 0; a < 3; ++a) {
    if (std::max(c.stride[a], c.dilation[a]) > kMostStep || std::abs(c.pad[a]) > kMostPositions) return false;
    if (c.y.sizes[2 + a] > kMostPositions / c.stride[a] || c.filter()[a] > kMostPositions / c.dilation[a]) return false;
  }
  return std::max({core::product(c.x.spatial()), core::product(c.y.spatial()), c.x.sizes[1], c.y.sizes[1], c.w.span(),
                   c.w.elements()}) <= kMostPositions;
}

std::string rejection(const Convolution& c) {
  constexpr Index kFewChannels = 8, kWidestGroup = 64;
  if (c.pass == Pass::bias_gradient) return "it does not serve the bias gradient";
  const Index fewer = std::min(c.c_per_group(), c.k_per_group());
  const bool is_true_float = c.dtype == core::DType::f32 || c.dtype == core::DType::f64;
  if (fewer > (c.groups > 1 && is_true_float ? kWidestGroup : kFewChannels))
    return "it has too many channels on both sides";
  if (c.batch() == 0) return "the batch is empty";
  if (!fits_32_bits(c)) return "an image or a filter has over 2^28 elements, or a stride or dilation is over 4096";
  return "";
}

Layer layer_of(const Convolution& c) {
  const bool flips = c.pass == Pass::data_gradient;
  Layer layer{.dtype = c.dtype,
              .is_wgrad = c.pass == Pass::weight_gradient,
              .flips = flips,
              .is_wgrad_slab = c.is_wgrad_slab,
              .align = c.align,
              .groups = c.groups,
              .image_channels = flips ? c.k_per_group() : c.c_per_group(),
              .cell_channels = flips ? c.c_per_group() : c.k_per_group(),
              .image = flips ? c.y : c.x,
              .cells = flips ? c.x : c.y,
              .filter = c.w};
  const std::array places{&layer.column, &layer.row, &layer.depth};
  int used = 0;
  for (int a = 2; a >= 0; --a) {
    const Axis axis = axis_of(c, a);
    if (is_pointwise(axis) && axis.cell_size == 1) continue;
    if (used > 0 && can_merge(layer, axis, *places[used - 1])) {
      Axis& inner = *places[used - 1];
      inner.image_size = inner.cell_size *= axis.cell_size;
    } else {
      *places[used++] = axis;
    }
  }
  // Only taps along the rows share what a thread has loaded.
  if (layer.row.taps == 1 && layer.depth.taps > 1) std::swap(layer.row, layer.depth);
  return layer;
}

}  // namespace haloconv::cuda::direct
