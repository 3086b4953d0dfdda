#include "cuda/families/dense/layer.hpp"

#include <utility>

namespace haloconv::cuda::dense {

using core::Index;

Layer::Layer(const core::Convolution& c)
    : input(assembled_input(c)),
      output{c.y, c.dtype, c.align, static_cast<int>(c.k_per_group())},
      groups(static_cast<int>(c.groups)),
      axes{},
      first_tap(0),
      group_stride(c.k_per_group() * c.w.strides[0]),
      input_stride(c.w.strides[1]),
      output_stride(c.w.strides[0]),
      on_output(c.on_output),
      scales(c.scales_sums ? kernels::kBySampleAndChannel : static_cast<kernels::Scales>(c.fp8)) {
  const bool backward = c.pass == core::Pass::data_gradient;
  if (backward) {
    std::swap(input, output);
    std::swap(input.dtype, output.dtype);
    std::swap(input_stride, output_stride);
  }
  for (int i = 0; i < 3; ++i) {
    const int taps = static_cast<int>(c.filter()[i]), dilation = static_cast<int>(c.dilation[i]);
    const int stride = static_cast<int>(c.stride[i]), pad = static_cast<int>(c.pad[i]);
    const Index tap_stride = c.w.strides[2 + i];
    axes[i] = backward ? Axis{taps, dilation, 1, stride, (taps - 1) * dilation - pad, -tap_stride}
                       : Axis{taps, dilation, stride, 1, pad, tap_stride};
    if (backward) first_tap += (taps - 1) * tap_stride;
  }
}

// TMA is slow on strided pixels of 16 bytes, and half of a gather's tasks would only pad them.
int Layer::stem_bytes() const {
  const Axis& width = axes[2];
  const bool takes_eight = width.stride > 1 && width.taps <= 4 && input.channel_vector(8) == 8;
  return takes_eight ? stem_pixel_bytes(input, width.taps, 8) : stem_pixel_bytes(input, width.taps);
}

std::array<int, 5> partial_order(const Layer& layer) {
  return layer.output.channels_adjacent() ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0};
}

Tensor partial_output(const Layer& layer) {
  Tensor partial{layer.output.view, core::DType::f32, 16, layer.output.channels};
  Index stride = 1;
  for (const int axis : partial_order(layer)) {
    partial.view.strides[axis] = stride;
    stride *= partial.view.sizes[axis];
  }
  return partial;
}

}  // namespace haloconv::cuda::dense
