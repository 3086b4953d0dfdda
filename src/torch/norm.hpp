#pragma once

#include "torch/route.hpp"

namespace haloconv::torch {

// For PyTorch's group and batch norms. It runs an instance norm as a batch norm of one sample.
Kernels norm_overrides();
Kernels norm_overrides_above_autograd();
// For haloconv::norm, norm_updating and norm_backward.
Kernels fused_norm_kernels();

// A norm of x with all else at its default, whose other images have these strides. x has two to five axes.
core::Norm norm_of(core::NormKind kind, const Tensor& x, IntSpan result_strides);

// Sets the strides of an image that the norm reads. One in another layout than `like` is staged, since each of its
// elements would be read on its own.
void place_image(Route& route, core::Norm& norm, core::NormTensor which, Role role, const Tensor& image,
                 const Blank& like);

}  // namespace haloconv::torch
