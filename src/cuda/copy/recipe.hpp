#pragma once

#include "core/copy.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::cuda {

// Refuses a copy that is past what one grid can number.
Recipe copy_recipe(const core::Copy& copy);

}  // namespace haloconv::cuda
