#pragma once

#include "core/assembly.hpp"
#include "cuda/recipe.hpp"

// Each launch reads Operands::image and writes Operands::output, and none starts early.
namespace haloconv::cuda {

// From a part to the assembled tensor, whose alignment is `assembled_align` bytes. Nothing if the part has no
// place in it.
std::optional<Launch> assembling(const core::Assembly& assembly, const core::Part& part, int assembled_align);

// From the assembled gradient, which is aligned to 16 bytes, to that of a part. Nothing if a slab has none of it.
std::optional<Launch> assembling_gradient(const core::Assembly& assembly, const core::Part& part);

}  // namespace haloconv::cuda
