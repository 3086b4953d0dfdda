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
  int shift = 0;
  while ((i64{1} << shift) < value) ++shift;
  return {int(value), u32(((i64{1} << (31 + shift)) + value - 1) / value), shift};
}
#endif

}  // namespace haloconv::kernels
