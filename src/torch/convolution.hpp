#pragma once

#include "torch/operator.hpp"

namespace haloconv::torch {

// For aten::_convolution and aten::convolution_backward. Fails as unavailable if PyTorch lacks what they need.
Kernels convolution_overrides();
// For haloconv::conv, conv_ahead and conv_backward.
Kernels fused_convolution_kernels();

// PyTorch's own kernels, on a layer with no fusion.
Results forward_by_pytorch(const core::Problem& problem, const Tensor& x, const Tensor& w, const MaybeTensor& bias);
Results backward_by_pytorch(const core::Problem& problem, const Tensor& y, const Tensor& x, const Tensor& w,
                            Mask<3> mask);

// Why a fused layer should be left to PyTorch's separate calls; empty if it should not. Its type may be f32, but not
// tf32.
std::string reason_not_to_fuse(core::Problem problem, int device, bool with_weight_gradient);

}  // namespace haloconv::torch
