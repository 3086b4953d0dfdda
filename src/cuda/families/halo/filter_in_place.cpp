#include "cuda/families/halo/filter_in_place.hpp"

#include <cstdlib>
#include <optional>

namespace haloconv::cuda::halo {
namespace {

using core::Index;
using kernels::halo::ForwardShape;

constexpr Index kLargestStride = Index{1} << 30;

// The filter's taps, counted with those of a row fastest.
struct TapLine {
  Index count = 1, step = 0;

  Index span() const { return (count - 1) * std::abs(step); }
};

// Nothing unless they are evenly spaced.
std::optional<TapLine> tap_line(const Layer& layer) {
  TapLine line;
  for (const int axis : {2, 1, 0}) {
    const Layer::Axis& along = layer.axes[axis];
    if (along.taps == 1) continue;
    if (line.count == 1) line.step = along.tap_stride;
    if (line.step == 0 || along.tap_stride != line.count * line.step) return std::nullopt;
    line.count *= along.taps;
  }
  return line;
}

}  // namespace

kernels::halo::FilterForm form_in_place(const Layer& layer) {
  const auto line = tap_line(layer);
  const int bytes = layer.input.element_bytes();
  const Index other_stride = layer.input_stride == 1 ? layer.output_stride : layer.input_stride;
  if (!line || layer.input.align < 16 || other_stride == 0) return kernels::halo::kPacked;
  if ((line->step | other_stride) % (16 / bytes) != 0 || std::max(line->span(), other_stride) > kLargestStride)
    return kernels::halo::kPacked;
  const bool groups_follow = layer.groups == 1 || layer.group_stride == layer.output.channels * layer.output_stride;
  if (layer.input_stride == 1 && groups_follow) return kernels::halo::kInputsAdjacent;
  // Only 16-bit operands can be transposed.
  return layer.groups == 1 && layer.output_stride == 1 && bytes == 2 ? kernels::halo::kOutputsAdjacent
                                                                     : kernels::halo::kPacked;
}

bool fits_in_place(const Layer& layer, const ForwardShape& shape) {
  if (shape.fold > 1 || shape.paired() || shape.input.access.stem_taps > 0) return false;
  if (shape.filter_form == kernels::halo::kOutputsAdjacent) {
    return shape.output.channel_vector >= 2 && shape.filter_width_bytes() >= 32 &&
           2 * layer.output.channels % shape.filter_width_bytes() == 0;
  }
  // The map runs on through the groups.
  if (layer.groups > 1 && layer.output.channels % shape.slice != 0) return false;
  // A chunk that passed the last channel would run on into the next tap.
  return shape.filter_form == kernels::halo::kInputsAdjacent && layer.output.channels % shape.channel_period() == 0 &&
         layer.input.channels * layer.input.element_bytes() % shape.input.patch.pixel_bytes == 0;
}

kernels::halo::FilterWalk filter_walk(const Layer& layer, const ForwardDesign& design) {
  const TapLine line = tap_line(layer).value();
  const Index unit =
      design.shape.filter_form == kernels::halo::kInputsAdjacent ? 1 : std::max<Index>(std::abs(line.step), 1);
  return {kernels::divisor_of(design.params.chunks), static_cast<int>(layer.first_tap / unit),
          static_cast<int>(line.step / unit)};
}

TensorMap filter_map(const Layer& layer, const ForwardShape& shape) {
  const TapLine line = tap_line(layer).value();
  const int bytes = layer.input.element_bytes(), chunk = shape.input.patch.pixel_bytes / bytes;
  TensorMap map{.buffer = Buffer::other,
                .element_bytes = bytes,
                .swizzle_bytes = shape.filter_width_bytes(),
                .rounds_to_tf32 = layer.input.dtype == core::DType::tf32};
  if (shape.filter_form == kernels::halo::kInputsAdjacent) {
    // Axes 1 to 4 are the digits of an output channel, in the order that channel_of_column gives them.
    const int period = shape.channel_period(), vector = period / 4;
    const Index row = layer.output_stride * bytes;
    map.sizes = {line.span() + layer.input.channels, 2, 4, vector / 2, layer.groups * layer.output.channels / period};
    map.stride_bytes = {row, vector * row, 2 * row, period * row};
    map.box = {chunk, 2, 4, vector / 2, shape.slice / period};
    // With single channels, a thread's two neighbouring columns are four channels apart.
    if (shape.output.channel_vector == 1) map.stride_bytes = {4 * row, row, row, period * row};
  } else {
    const int width = shape.filter_width_bytes() / bytes;
    map.sizes = {width, layer.input.channels, layer.output.channels / width, line.count, 1};
    map.stride_bytes = {layer.input_stride * bytes, shape.filter_width_bytes(),
                        std::max<Index>(std::abs(line.step) * bytes, 16), 16};
    map.box = {width, chunk, shape.slice / width, 1, 1};
  }
  return map;
}

}  // namespace haloconv::cuda::halo
