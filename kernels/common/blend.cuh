#pragma once

#include "common/entry.cuh"

namespace haloconv::kernels {

// output = alpha * sum + bias + beta * output, rounded to T once.
template <class T>
struct Blend {
  using Sum = Accumulator<T>;
  Sum alpha, beta;
  const T* biases;

  HALOCONV_DEVICE explicit Blend(const Operands& operands)
      : alpha(Sum(operands.alpha)), beta(Sum(operands.beta)), biases(static_cast<const T*>(operands.bias)) {}

  HALOCONV_DEVICE Sum bias(i64 channel) const {
    return biases != nullptr ? ptx::widen(ptx::load_input<T>(biases + channel)) : Sum(0);
  }

  HALOCONV_DEVICE void store(T* to, Sum sum, Sum bias = 0) const {
    Sum value = ptx::fma(alpha, sum, bias);
    if (beta != 0) value = ptx::fma(beta, ptx::widen(ptx::load_global<T>(to)), value);
    ptx::store_global(to, ptx::narrow(value, T{}));
  }
};

}  // namespace haloconv::kernels
