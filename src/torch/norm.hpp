#pragma once

#include "torch/route.hpp"

namespace haloconv::torch {

// For PyTorch's group and batch norms. It runs an instance norm as a batch norm of one sample.
Kernels norm_overrides();
Kernels norm_overrides_above_autograd();
// For its layer and RMS norms.
Kernels layer_norm_overrides();
// For haloconv::norm, norm_updating and norm_backward.
Kernels fused_norm_kernels();

// A norm of x with all else at its default, whose other images have these strides. x has two to five axes.
core::Norm norm_of(core::NormKind kind, const Tensor& x, IntSpan result_strides);

bool trains(const Tensor& x);
void add_norm(Route& route, const core::Norm& norm, std::vector<Slot> results);
// If it `trains`, the route also foresees its backward call.
void add_forward(Route& route, const core::Norm& norm, std::vector<Slot> results, bool trains);

// For the gradients of x, the weight and the bias.
std::vector<Slot> gradient_slots(const Blank& image, const Blank& parameter, Mask<3> mask);

// Sets the strides of an image that the norm reads. One in another layout than `like` is staged, since each of its
// elements would be read on its own.
void place_image(Route& route, core::Norm& norm, core::NormTensor which, Role role, const Tensor& image,
                 const Blank& like);

}  // namespace haloconv::torch
