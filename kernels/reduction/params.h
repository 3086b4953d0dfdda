#pragma once

#include "common/divisor.h"

namespace haloconv::kernels::reduction {

// Ends a split reduction, whose shares are dense copies of the output in f32, one behind the other.
struct SumSplitsParams {
  static constexpr int kThreads = 256;
  int count, splits;
  Divisor sizes[5];  // The fastest axis first.
  i64 strides[5];
  int channel_axis;
  int neighbours;  // That a thread takes: 4 or 1.
};

}  // namespace haloconv::kernels::reduction
