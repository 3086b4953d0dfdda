#pragma once

#include "cuda/families/halo/forward_design.hpp"

// A filter that TMA reads where it lies, which saves the launch that packs it.
namespace haloconv::cuda::halo {

// kPacked if its strides allow no other.
kernels::halo::FilterForm form_in_place(const Layer& layer);

// Whether a design's slices and chunks fall on whole boxes.
bool fits_in_place(const Layer& layer, const kernels::halo::ForwardShape& shape);

kernels::halo::FilterWalk filter_walk(const Layer& layer, const ForwardDesign& design);
TensorMap filter_map(const Layer& layer, const kernels::halo::ForwardShape& shape);

}  // namespace haloconv::cuda::halo
