#pragma once

#include "cuda/families/halo/convolve_design.hpp"

// A filter that the copy engine reads where it lies, which saves the launch that packs it.
namespace haloconv::cuda::halo {

// kPacked if its strides allow no other.
kernels::halo::FilterForm form_in_place(const Layer& layer);

// Whether a design's slices and chunks fall on whole boxes.
bool fits_in_place(const Layer& layer, const kernels::halo::ConvolveShape& shape);

kernels::halo::FilterWalk filter_walk(const Layer& layer, const ConvolveDesign& design);
TensorMap filter_map(const Layer& layer, const kernels::halo::ConvolveShape& shape);

}  // namespace haloconv::cuda::halo
