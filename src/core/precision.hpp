#pragma once

#include <algorithm>

#include "core/dtype.hpp"
#include "platform/system.hpp"

namespace haloconv::core {

// NVIDIA's own switch, which cuDNN and cuBLAS obey whatever a program asks of them.
inline bool tf32_is_forbidden() { return platform::environment("NVIDIA_TF32_OVERRIDE") == "0"; }

// The type in which a problem that asks for `type` runs.
inline DType permitted(DType type) { return type == DType::tf32 && tf32_is_forbidden() ? DType::f32 : type; }

// For float32 layers of programs written against cuDNN, where TF32 is a permission and not a request. cuDNN leaves it
// unused on narrow layers, so filters, blurs and flow fields have come to rely on f32's accuracy.
inline DType float32_math(bool tf32_allowed, Index c_per_group, Index k_per_group) {
  constexpr Index kMostNarrowChannels = 8;
  return tf32_allowed && std::min(c_per_group, k_per_group) > kMostNarrowChannels ? permitted(DType::tf32) : DType::f32;
}

}  // namespace haloconv::core
