#pragma once

#include "common/entry.cuh"
#include "copy/params.h"

namespace haloconv::kernels::copy {

// Within one type the bits stay, those of a NaN too.
template <class Y, class X>
HALOCONV_DEVICE Y converted(X x) {
  if constexpr (kSame<X, Y>) {
    return x;
  } else {
    return ptx::narrow(ptx::widen(x), Y{});
  }
}

template <int Kind, class T>
HALOCONV_DEVICE T fill_of(double fill) {
  return Kind == kConstant ? ptx::narrow(Accumulator<T>(fill), T{}) : T{};
}

template <int Count, class T>
HALOCONV_DEVICE Vector<T, Count> repeated(T value) {
  Vector<T, Count> values;
#pragma unroll
  for (T& each : values.at) each = value;
  return values;
}

}  // namespace haloconv::kernels::copy
