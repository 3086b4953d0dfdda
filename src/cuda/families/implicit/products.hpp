#pragma once

#include <vector>

#include "core/convolution.hpp"
#include "cuda/recipe.hpp"
#include "implicit/product.h"

namespace haloconv::cuda::implicit {

// Pixel u and tap j meet at position u * stride + j * dilation - pad of the image.
struct Axis {
  core::Index image_size, pixels, taps, stride, dilation, pad;
  core::Index first_pixel = 0, pixel_step = 1, first_tap = 0, tap_step = 1;  // Where u and j lie in their tensors.
  core::Index joined_phases =
      1;  // Further phases that differ only in starting a pixel and a tap later. They become columns.
};

// Whether positions, pixels and the filter's elements can be counted in 32 bits.
bool has_narrow_numbers(const core::Convolution& convolution);

// Whether each pixel of y reads just the same pixel of x.
bool is_pointwise(const core::Convolution& convolution);

// The dense convolutions along one axis: one, or in a data gradient one for each phase of the stride.
std::vector<Axis> phases_along(const core::Convolution& convolution, int axis);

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
