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

inline void require(bool condition, const char* otherwise) {
  if (!condition) throw PassOn(otherwise);
}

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
  std::array<std::int64_t, 3> pad{}, pad_end{}, stride{}, dilation{};
  std::int64_t groups = 1;
  int align = 16;
  bool flipped = false;  // True convolution, as opposed to cross-correlation.
  bool bias = false;
  bool copies_z = false;  // It counts, and it is not y.
  haloconv_activation fused_activation = HALOCONV_NO_ACTIVATION;
  double slope = 0;
  kernels::elementwise::Activation activation{};   // In a pass of its own.
  auto operator<=>(const Layer&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

// y = activation(alpha * convolution + beta * z + bias). In a gradient, x, w and y stand for the tensor or its
// gradient.
struct Call {
  Layer layer;  // Its `align` and `copies_z` follow from the pointers, so `run` sets them.
  void* handle = nullptr;
  const void *x = nullptr, *w = nullptr, *y = nullptr, *bias = nullptr;
  const void* z = nullptr;  // Null if it is the output itself.
  double alpha = 1, beta = 0;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

// These throw PassOn for what we lack, and for what is invalid, so that the error is cuDNN's own.
haloconv_dtype dtype_of(const Layer& layer, std::int64_t compute_type, bool tf32_allowed);
haloconv_problem problem_of(const Layer& layer);

bool is_bias_of(const Shape& bias, const Shape& y);

}  // namespace haloconv::cudnn
