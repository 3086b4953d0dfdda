#pragma once

#include <vector>

#include "core/convolution.hpp"
#include "cuda/families/ordinary_cores.hpp"
#include "gemm/params.h"

namespace haloconv::cuda::gemm {

// A pass as matrix products, not yet tiled: one, or one for each phase of a strided data gradient.
// None if the pass does not suit the kernel's 32-bit numbers and fields, or has too many phases.
std::vector<kernels::gemm::Params> products_of(const core::Convolution& convolution);

// The tensor that a pass writes.
const core::View& output_of(const core::Convolution& convolution);

// Points the products at partials in the scratch, and returns the order of their axes.
AxisOrder write_partials(std::vector<kernels::gemm::Params>& products, const core::Convolution& convolution);

}  // namespace haloconv::cuda::gemm
