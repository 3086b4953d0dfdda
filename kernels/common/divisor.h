#pragma once

#include "common/types.h"

namespace haloconv::kernels {

// A run-time constant from 1 to 2^31 - 1, prepared on the host so that common/divisor.cuh divides with one multiply.
struct Divisor {
  int value;
  u32 multiplier;
  int shift;
};

#ifndef __CUDACC__
constexpr Divisor divisor_of(i64 value) {
  const int shift = value > 1 ? 64 - __builtin_clzll(u64(value - 1)) : 0;
  return {int(value), u32(((i64{1} << (31 + shift)) + value - 1) / value), shift};
}
#endif

}  // namespace haloconv::kernels
