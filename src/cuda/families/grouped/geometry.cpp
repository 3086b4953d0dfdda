#include "cuda/families/grouped/geometry.hpp"

#include <cstdlib>

namespace haloconv::cuda::grouped {
namespace {

using core::Convolution;
using core::Pass;

Extent extent_of(const core::View& view, int axis) { return {view.sizes[axis], view.strides[axis]}; }

// A data gradient is the convolution of y, with zeros between its positions, and the flipped filter.
Axis axis_of(const Convolution& c, int a) {
  const Extent x = extent_of(c.x, 2 + a), y = extent_of(c.y, 2 + a), w = extent_of(c.w, 2 + a);
  if (c.pass != Pass::data_gradient) return {x, y, w.size, w.stride, c.stride[a], 1, 0, c.dilation[a], c.pad[a]};
  const Index pad = (w.size - 1) * c.dilation[a] - c.pad[a], stride = c.stride[a];
  return {
      y, x, w.size, -w.stride, 1, stride, core::floor_mod(pad, stride), c.dilation[a], core::floor_div(pad, stride)};
}

bool is_pointwise(const Axis& axis) {
  return axis.taps == 1 && axis.step == 1 && axis.spread == 1 && axis.pad == 0 && axis.image.size == axis.cells.size;
}

bool folds(const core::View& view, Index pixels, const Convolution& c) {
  const auto whole = [&](Index elements) { return elements % pixels == 0; };
  return view.strides[4] == 1 && whole(view.sizes[4]) && whole(c.align / 2) &&
         std::all_of(view.strides.begin(), view.strides.begin() + 4, whole);
}

void fold(Geometry& g, Index pixels) {
  Axis& axis = g.column;
  const Index cell = pixels * axis.spread, pad = axis.pad * axis.spread + axis.shift;
  const Index wide_pad = -core::floor_div(-pad, cell), lead = wide_pad * cell - pad;
  const Index last = (cell - 1) * axis.step + (axis.taps - 1) * axis.dilation + lead;
  g.fold = pixels;
  g.fan_in *= pixels;
  g.fan_out *= pixels;
  g.unfolded.lead = lead;
  g.unfolded.dilation = kernels::divisor_of(axis.dilation);
  axis.image = {axis.image.size / pixels, pixels};
  axis.cells = {axis.cells.size / pixels, pixels};
  axis.taps = (last / cell + 1) * axis.spread;
  axis.shift = axis.spread - 1;
  axis.dilation = 1;
  axis.pad = wide_pad;
}

}  // namespace

bool fits_32_bits(const Convolution& c) {
  constexpr Index kMostPositions = Index{1} << 28, kMostStep = 1 << 12;
  for (int a = 0; a < 3; ++a) {
    if (std::abs(c.pad[a]) > kMostPositions || std::max({c.stride[a], c.dilation[a], c.filter()[a]}) > kMostStep) {
      return false;
    }
  }
  return std::max({std::ranges::max(c.x.sizes), std::ranges::max(c.y.sizes), c.w.span(), c.w.elements()}) <=
         kMostPositions;
}

std::optional<Geometry> geometry_of(const Convolution& c, const core::Gpu& gpu, const Arrangement& arrangement) {
  const bool along_batch = arrangement.along_batch;
  const bool backward = c.pass == Pass::data_gradient;
  const core::View& image = backward ? c.y : c.x;
  const core::View& cells = backward ? c.x : c.y;
  Geometry g;
  g.dtype = c.dtype;
  g.correlates = c.pass == Pass::weight_gradient;
  g.tensor_cores = (c.dtype == core::DType::f16 && gpu.arch >= 75) || (c.dtype == core::DType::bf16 && gpu.arch >= 80);
  g.align = c.align;
  g.groups = c.groups;
  g.fan_in = image.sizes[1] / c.groups;
  g.fan_out = cells.sizes[1] / c.groups;
  g.image_channel_stride = image.strides[1];
  g.cell_channel_stride = cells.strides[1];
  g.group_stride = c.k_per_group() * c.w.strides[0];
  g.in_stride = c.w.strides[backward ? 0 : 1];
  g.out_stride = c.w.strides[backward ? 1 : 0];
  for (int a = 2; backward && a < 5; ++a) g.filter_origin += (c.w.sizes[a] - 1) * c.w.strides[a];

  const Axis batch{extent_of(image, 0), extent_of(cells, 0)}, depth = axis_of(c, 0), height = axis_of(c, 1);
  const bool flat = is_pointwise(depth) && depth.cells.size == 1;
  if (along_batch && !flat) return std::nullopt;
  g.outer = flat ? depth : batch;
  g.march = !flat ? depth : along_batch ? batch : height;
  g.row = flat && !along_batch ? batch : height;
  g.column = axis_of(c, 2);

  if (g.march.dilation > 1 && g.march.step > 1) return std::nullopt;
  for (const Axis& axis : {g.march, g.row, g.column}) {
    if (axis.dilation > 1 && axis.spread > 1) return std::nullopt;
  }
  g.unfolded.taps = g.column.taps;
  if (arrangement.fold == 1) return g;
  if (!g.tensor_cores || gpu.arch < 80 || !folds(image, arrangement.fold, c) || !folds(cells, arrangement.fold, c)) {
    return std::nullopt;
  }
  fold(g, arrangement.fold);
  return g;
}

}  // namespace haloconv::cuda::grouped
