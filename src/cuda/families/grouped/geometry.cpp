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

// Whether `length` elements of an axis are adjacent, and aligned wherever they start on a multiple of it.
bool has_runs(const core::View& view, int axis, Index length, const Convolution& c) {
  for (int other = 0; other < 5; ++other) {
    if (other != axis && view.strides[other] % length != 0) return false;
  }
  return view.strides[axis] == 1 && view.sizes[axis] % length == 0 && c.align / 2 % length == 0;
}

// Along rows, wide pixels must be aligned; otherwise the first can start at the first tap.
void fold(Geometry& g, Index pixels) {
  Axis& axis = g.column;
  const Index grain = g.folds_along_rows ? pixels : 1, pad = g.filter.axes[2].pad;
  axis.pad = -core::floor_div(-pad, grain * axis.spread) * grain;
  g.filter.lead = axis.pad * axis.spread - pad;
  const Index cell = pixels * axis.spread;
  const Index last = (cell - 1) * axis.step + (axis.taps - 1) * axis.dilation + g.filter.lead;
  axis.fold = pixels;
  axis.taps = (last / cell + 1) * axis.spread;
  axis.shift = axis.spread - 1;
  axis.dilation = 1;
}

kernels::grouped::Filter filter_of(const Convolution& c, const Geometry& g) {
  const bool backward = c.pass == Pass::data_gradient;
  kernels::grouped::Filter filter{};
  filter.group_stride = c.k_per_group() * c.w.strides[0];
  filter.in_stride = c.w.strides[backward ? 0 : 1];
  filter.out_stride = c.w.strides[backward ? 1 : 0];
  for (int a = 2; backward && a < 5; ++a) filter.origin += (c.w.sizes[a] - 1) * c.w.strides[a];
  kernels::grouped::FilterAxis* to = filter.axes;
  for (const Axis& axis : {g.march, g.row, g.column}) {
    to->taps = axis.taps;
    to->stride = axis.tap_stride;
    to->step = axis.step;
    to->dilation = axis.dilation;
    to->pad = axis.pad * axis.spread + axis.shift;
    ++to;
  }
  filter.dilation = kernels::divisor_of(g.column.dilation);
  return filter;
}

Geometry completed(Geometry g) {
  for (Axis* axis : {&g.march, &g.row, &g.column}) {
    axis->reach = (axis->taps + axis->spread - 2 - axis->shift) / axis->spread + 1;
    axis->cell_count = core::ceil_div(axis->cells.size, axis->spread * axis->fold);
  }
  g.chunk = 16 / (g.element_bytes() * g.fold());
  g.lane_inputs = !g.tensor_cores && g.element_bytes() <= 4 && g.fan_in % 4 == 0 ? 4 : 1;
  g.strip_cells = g.tensor_cores ? 16 : 32 / g.chunk;
  g.planes = std::min(g.march.step, g.march.reach);
  g.lags = core::ceil_div(g.march.reach, g.planes);
  g.slots = g.planes * g.row.reach * g.column.reach;
  g.march_cells = core::ceil_div(g.march.cell_count, g.march.dilation);
  return g;
}

}  // namespace

bool fits_32_bits(const Convolution& c) {
  constexpr Index kMostPositions = Index{1} << 28, kMostStep = 1 << 12;
  for (int a = 0; a < 3; ++a) {
    if (std::max({c.stride[a], c.dilation[a], c.filter()[a]}) > kMostStep) return false;
    if (std::abs(c.pad[a]) > kMostPositions || c.y.sizes[2 + a] > kMostPositions / c.stride[a]) return false;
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
  g.filter = filter_of(c, g);
  if (arrangement.fold == 1) return completed(g);
  const auto both_have_runs = [&](int axis, Index length) {
    return has_runs(image, axis, length, c) && has_runs(cells, axis, length, c);
  };
  g.folds_along_rows = both_have_runs(4, arrangement.fold);
  if (!g.tensor_cores || gpu.arch < 80) return std::nullopt;
  if (!g.folds_along_rows && (arrangement.fold > 4 || !both_have_runs(1, 2))) return std::nullopt;
  fold(g, arrangement.fold);
  return completed(g);
}

}  // namespace haloconv::cuda::grouped
