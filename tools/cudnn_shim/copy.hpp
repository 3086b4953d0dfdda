#pragma once

#include "cuda/recipe.hpp"
#include "cudnn_shim/layer.hpp"

namespace haloconv::cudnn {

struct Copy {
  bool flip = false;  // Reverses every spatial axis.
  kernels::elementwise::Activation activation{};
};

// Copies the image to the output. Both have this shape, and start on multiples of `align` bytes.
cuda::Recipe copy_recipe(const Shape& shape, haloconv_dtype dtype, int align, const Copy& copy);

core::Index element_bytes(haloconv_dtype dtype);

}  // namespace haloconv::cudnn
