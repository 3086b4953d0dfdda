#pragma once

#include "common/activation.h"
#include "common/entry.cuh"

// Real is float or double. A NaN stays a NaN.
namespace haloconv::kernels {

template <class Real>
HALOCONV_DEVICE Real sigmoid(Real x) {
  return ptx::reciprocal(1 + ptx::exp(-x));
}

// The tanh form of GELU is x * sigmoid(x * (kGeluLinear + kGeluCubic * x^2)).
constexpr double kGeluLinear = 1.5957691216057308, kGeluCubic = 0.044715 * kGeluLinear;

template <class Real>
HALOCONV_DEVICE Real normal_below(Real x) {
  return Real(0.5) + Real(0.5) * ptx::erf(x * Real(0.7071067811865476));
}

template <int Kind, class Real>
HALOCONV_DEVICE Real activate(Real x, Real slope) {
  if constexpr (Kind == kRelu) return x < 0 ? 0 : x;
  if constexpr (Kind == kLeakyRelu) return x < 0 ? x * slope : x;
  if constexpr (Kind == kSilu) return x * sigmoid(x);
  if constexpr (Kind == kGelu) return x * normal_below(x);
  if constexpr (Kind == kGeluTanh) return x * sigmoid(x * (Real(kGeluLinear) + Real(kGeluCubic) * x * x));
  return x;
}

// The gradient of x, given that of activate(x). At zero, the ReLUs take their slope from below, as PyTorch's do.
template <int Kind, class Real>
HALOCONV_DEVICE Real activation_gradient(Real x, Real slope, Real gradient) {
  if constexpr (Kind == kRelu) return x <= 0 ? 0 : gradient;
  if constexpr (Kind == kLeakyRelu) return x > 0 ? gradient : gradient * slope;
  if constexpr (Kind == kGelu) {
    return gradient * (normal_below(x) + x * Real(0.3989422804014327) * ptx::exp(Real(-0.5) * x * x));
  }
  if constexpr (Kind == kSilu || Kind == kGeluTanh) {
    const Real inner = Kind == kSilu ? x : x * (Real(kGeluLinear) + Real(kGeluCubic) * x * x);
    const Real rate = Kind == kSilu ? 1 : Real(kGeluLinear) + Real(3 * kGeluCubic) * x * x;
    // From the sigmoid's small side, where nothing cancels.
    const Real tail = sigmoid(lesser(inner, -inner));
    return gradient * ((x < 0 ? tail : 1 - tail) + x * tail * (1 - tail) * rate);
  }
  return gradient;
}

}  // namespace haloconv::kernels
