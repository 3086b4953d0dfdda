#pragma once

#include "core/device.hpp"
#include "core/norm.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::cuda {

Recipe norm_recipe(const core::Norm& norm, const core::Gpu& gpu);
kernels::Operands norm_operands(const core::Norm& norm, const core::NormBuffers& buffers);

// Applies the activation to Operands::output in place, and with `moments` writes those of the stored result to
// Operands::extra[kMoments]. It reads the output once, and uses no other operand but its scratch.
// `align` is the output's, in bytes. With nothing to do there are no launches.
Recipe finish_output(const core::View& output, core::DType dtype, int align, core::Activation activation, bool moments,
                     const core::Gpu& gpu);

}  // namespace haloconv::cuda
