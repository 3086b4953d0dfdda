#include "cpu/tiled/scheme.hpp"

#include <algorithm>
#include <utility>

#include "cpu/vector_set.hpp"

namespace haloconv::cpu {
namespace {

using core::Pass;

Dims image_strides(const core::View& view, Index groups) {
  const auto& s = view.strides;
  return {groups > 1 ? view.sizes[1] / groups * s[1] : 0, s[1], s[0], s[2], s[3], s[4]};
}

void describe_bias_gradient(const core::Convolution& conv, Scheme& scheme) {
  for (int a = kDepth; a < kAxes; ++a) scheme.axes[a] = {.image = conv.y.sizes[a + 1], .outputs = conv.y.sizes[a + 1]};
  scheme.sizes[kGroups] = scheme.sizes[kInChannels] = 1;
  scheme.sizes[kOutChannels] = conv.y.sizes[1];
  scheme.tile = image_strides(conv.y, 1);
  scheme.filter[kChannelDim] = 1;
}

void describe_convolution(const core::Convolution& conv, Scheme& scheme) {
  const auto& w = conv.w.strides;
  scheme.sizes[kGroups] = conv.groups;
  scheme.sizes[kInChannels] = conv.c_per_group();
  scheme.sizes[kOutChannels] = conv.k_per_group();
  scheme.image = image_strides(conv.x, conv.groups);
  scheme.tile = image_strides(conv.y, conv.groups);
  scheme.filter = {conv.groups > 1 ? conv.k_per_group() * w[0] : 0, w[0], w[1], w[2], w[3], w[4]};
  for (int a = 0; a < 3; ++a) {
    scheme.axes[kDepth + a] = {conv.x.spatial()[a], conv.y.spatial()[a], conv.filter()[a],
                               conv.stride[a],      conv.dilation[a],    conv.pad[a]};
  }
  if (conv.pass != Pass::data_gradient) return;

  std::swap(scheme.sizes[kInChannels], scheme.sizes[kOutChannels]);
  std::swap(scheme.image, scheme.tile);
  std::swap(scheme.filter[kChannelDim], scheme.filter[kFilterInputDim]);
  for (Axis& axis : scheme.axes) {
    std::swap(axis.image, axis.outputs);
    axis.backwards = true;
    // With one position of y any stride is right. This one gives each output only the tap that reaches it.
    if (axis.image == 1) axis.stride = (axis.taps - 1) * axis.dilation + 1;
  }
}

// Long rows fill vectors better, and copy faster.
void fold_pointwise_axes_into_width(Scheme& scheme) {
  Axis& width = scheme.axes[kWidth];
  for (int a = kHeight; a >= kBatch && width.is_pointwise() && scheme.axes[a].is_pointwise(); --a) {
    const int dim = kFirstAxisDim + a;
    const auto continues = [&](const Dims& strides) { return strides[dim] == strides[kWidthDim] * width.outputs; };
    if (scheme.axes[a].outputs <= 1) continue;
    if (width.outputs == 1) {
      scheme.image[kWidthDim] = scheme.image[dim];
      scheme.tile[kWidthDim] = scheme.tile[dim];
    } else if (!continues(scheme.image) || !continues(scheme.tile)) {
      return;
    }
    width.image = width.outputs *= scheme.axes[a].outputs;
    scheme.axes[a].image = scheme.axes[a].outputs = 1;
  }
}

}  // namespace

Scheme::Scheme(const core::Convolution& convolution, core::VectorSet vector_set, Lanes lane_use)
    : pass(convolution.pass),
      dtype(convolution.dtype),
      bias(convolution.bias),
      vectors(vector_set),
      lanes(lane_use),
      arithmetic(&arithmetic_of(vectors, dtype)),
      element_bytes(dtype == core::DType::f64 ? sizeof(double) : sizeof(float)) {
  axes[kBatch] = {.image = convolution.batch(), .outputs = convolution.batch()};
  pass == Pass::bias_gradient ? describe_bias_gradient(convolution, *this) : describe_convolution(convolution, *this);
  fold_pointwise_axes_into_width(*this);
  for (int a = 0; a < kAxes; ++a) {
    sizes[a] = axes[a].outputs;
    sizes[kTaps + a] = axes[a].taps;
  }

  const Index count = arithmetic->lanes;
  Index most_columns = arithmetic->most_columns;
  bool lanes_are_whole = false;
  switch (lanes) {
    case Lanes::channels:
      channel_lanes = count;
      if (most_columns == 3) most_columns = 2;  // Panels of whole cache lines.
      // A few channels stay in the user's order. Otherwise what one call of the kernel reads should lie together.
      planar_window = sizes[kInChannels] < 8 ? sizes[kInChannels] == 1 || image[kChannelDim] != 1 : writes_filter();
      lanes_are_whole = tile[kChannelDim] == 1 && sizes[kOutChannels] % count == 0;
      break;
    case Lanes::groups:
      group_lanes = count;
      form = vector::kVectorTimesVector;
      lanes_are_whole = tile[kGroupDim] == 1 && sizes[kGroups] % count == 0;
      break;
    case Lanes::positions:
      position_lanes = count;
      form = writes_filter() ? vector::kVectorTimesVector : vector::kVectorTimesScalar;
      lanes_are_whole = tile[kWidthDim] == 1 && sizes[kWidth] % count == 0 && axes[kWidth].phase_period() == 1;
      break;
  }
  const Index all_columns = core::ceil_div(sizes[kOutChannels], channel_lanes);
  columns = core::ceil_div(all_columns, core::ceil_div(all_columns, most_columns));
  tile_in_place = lanes_are_whole && !writes_filter() && core::size_of(dtype) == element_bytes;
}

Index Scheme::width_parts(Index width) const {
  return lanes == Lanes::positions ? std::min(width, axes[kWidth].phase_period()) : 1;
}

Index Scheme::padded_part_width(Index width) const {
  return core::round_up(core::ceil_div(width, width_parts(width)), position_lanes);
}

Index Scheme::steps_per_call() const {
  const Index step_bytes = columns * element_bytes * (form == vector::kVectorTimesScalar ? 1 : arithmetic->lanes);
  return std::min<Index>(256, (vectors == core::VectorSet::avx512 ? 24576 : 16384) / step_bytes);
}

}  // namespace haloconv::cpu
