#pragma once

#include <array>

#include "cuda/families/dense/tensor.hpp"

namespace haloconv::cuda::dense {

// A forward pass or a data gradient, in one form: along each axis,
//   output[o] = sum over t of spread[o * stride + t * dilation - pad] * filter[t]
// where `spread` is the input with up - 1 zeros between its elements.
struct Layer {
  struct Axis {
    int taps, dilation, stride, up, pad;
    core::Index tap_stride;  // In the filter; negative if it is flipped.
  };

  Tensor input, output;
  int groups;
  std::array<Axis, 3> axes;
  core::Index first_tap, group_stride, input_stride, output_stride;  // In the filter.
  core::OutputFusion on_output;
  kernels::Scales scales;

  explicit Layer(const core::Convolution& convolution);
  bool in_fp8() const { return input.dtype == core::DType::e4m3; }
  int stem_bytes() const;  // Of a pixel, or 0 if the layer is no stem.
};

// The shares of a split reduction are dense and f32, with their axes in this order, the fastest first.
std::array<int, 5> partial_order(const Layer& layer);
Tensor partial_output(const Layer& layer);

}  // namespace haloconv::cuda::dense
