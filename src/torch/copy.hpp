#pragma once

#include "torch/route.hpp"

namespace haloconv::torch {

// For copy_, and for mul and div of a large tensor by one that repeats.
Kernels copy_overrides();
// For padding and upsampling, and their gradients.
Kernels resampling_overrides();
// For max and average pooling, and their gradients.
Kernels pool_overrides();
// For haloconv::constant_pad, which gives an undefined tensor if PyTorch is to pad.
Kernels constant_pad_kernels();

// By the library's kernels or PyTorch's, whichever suit.
void copy_into(const Tensor& to, const Tensor& from, bool non_blocking = false);

// Whether the library copies tensors like this one at all.
bool is_copyable(const Tensor& tensor);
// From x to y, with no map. An axis that x lacks, or along which it has one element, repeats it.
core::Copy copy_between(const Tensor& x, const Blank& y);
// The result, if there is one, is the operator's first. A copy that the library refuses leaves the route empty.
Route copy_route(const core::Copy& copy, int device, std::optional<Blank> result);

}  // namespace haloconv::torch
