#pragma once

#include <vector>

#include "core/convolution.hpp"
#include "cuda/families/reduction.hpp"
#include "implicit/product.h"

namespace haloconv::cuda::implicit {

// A pass as matrix products, not yet tiled: one, or in a strided data gradient one for each set of phases
// that have the same number of taps.
// None if the pass does not suit the kernel's 32-bit numbers and fields, or has too many phases.
std::vector<kernels::implicit::Product> products_of(const core::Convolution& convolution);

// The tensor that a pass writes.
const core::View& output_of(const core::Convolution& convolution);

// Points the products at partials in the scratch, and returns the order of their axes.
AxisOrder write_partials(std::vector<kernels::implicit::Product>& products, const core::Convolution& convolution);

}  // namespace haloconv::cuda::implicit
