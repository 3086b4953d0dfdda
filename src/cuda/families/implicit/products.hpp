#pragma once

#include <vector>

#include "core/convolution.hpp"
#include "cuda/recipe.hpp"
#include "implicit/product.h"

namespace haloconv::cuda::implicit {

// A pass as matrix products, not yet tiled: one, or in a strided data gradient one for each set of phases
// that have the same number of taps.
// None if the pass does not suit the kernel's 32-bit numbers and fields, or has too many phases.
// A weight gradient may count the taps of one axis, of stride 1, among its columns. Its terms are then the positions of
// x along that axis, and the kernel must shift y for each tap.
std::vector<kernels::implicit::Product> products_of(const core::Convolution& convolution, int shifted_axis = -1);

// The tensor that a pass writes.
const core::View& output_of(const core::Convolution& convolution);

// The same products for split-K, which write partial sums to the scratch, and the launch that adds those.
std::vector<kernels::implicit::Product> partial_products_of(const core::Convolution& convolution,
                                                            int shifted_axis = -1);
void add_sum_of_partials(Recipe& recipe, const core::Convolution& convolution, core::Index partials);

}  // namespace haloconv::cuda::implicit
