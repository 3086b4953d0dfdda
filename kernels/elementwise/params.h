#pragma once

#include "common/types.h"

namespace haloconv::kernels::elementwise {

constexpr int kBlockThreads = 256, kAxes = 5;

enum class Activation { none, relu_keeping_nan, relu_zeroing_nan };

struct CopyAxis {
  i64 size, from_stride, to_stride;  // Strides are in elements, and `from_stride` may be negative.
};

struct CopyParams {
  CopyAxis axes[kAxes];  // The fastest first. Along axis 0 a step is one vector.
  i64 vectors, from_offset;
  int rank;
  Activation activation;
};

}  // namespace haloconv::kernels::elementwise
