#pragma once

#include <haloconv/haloconv.h>

#include <array>
#include <compare>
#include <cstdint>
#include <stdexcept>

#include "elementwise/params.h"

namespace haloconv::cudnn {

// Why cuDNN should run a call. It is thrown only while the call's inputs are as the program left them.
struct PassOn : std::runtime_error {
  using runtime_error::runtime_error;
};

// The arguments of any of the four functions. In a gradient, x, w and y stand for the tensor or its gradient.
struct Call {
  struct Tensor {
    void* descriptor = nullptr;
    const void* data = nullptr;
  };
  haloconv_pass pass = HALOCONV_FORWARD;
  void* handle = nullptr;
  void* convolution = nullptr;
  Tensor x, w, y;
  const void *alpha = nullptr, *beta = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  // y = activation(alpha * convolution + beta * z + bias)
  bool fused = false;
  Tensor z, bias;
  void* activation = nullptr;
};

struct Shape {
  int type = 0, axes = 0;
  std::array<std::int64_t, 5> sizes{}, strides{};
  auto operator<=>(const Shape&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

// All that decides which kernels run a call. Programs reuse and free descriptors, so plans are kept under this.
struct Layer {
  haloconv_pass pass = HALOCONV_FORWARD;
  haloconv_dtype dtype = HALOCONV_F32;
  Shape x, w, y;
  std::array<int, 3> pad{}, stride{}, dilation{};
  int groups = 1;
  int align = 16;
  bool flipped = false;  // True convolution, as opposed to cross-correlation.
  bool bias = false;
  bool copies_z = false;  // It counts, and it is not y.
  kernels::elementwise::Activation activation{};
  auto operator<=>(const Layer&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

// These throw PassOn for what we lack, and for what is invalid, so that the error is cuDNN's own.
Layer layer_of(const Call& call);
haloconv_problem problem_of(const Layer& layer);
// Alpha or beta, whose type follows the data's.
double scale_at(const void* scale, haloconv_dtype dtype);

}  // namespace haloconv::cudnn
