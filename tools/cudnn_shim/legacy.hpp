#pragma once

#include "cudnn_shim/layer.hpp"

namespace haloconv::cudnn {

// The arguments of any of the four legacy functions. In a gradient, x, w and y stand for the tensor or its gradient.
struct LegacyCall {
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

Call call_of(const LegacyCall& given);

}  // namespace haloconv::cudnn
