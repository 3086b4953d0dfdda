#pragma once

#include "core/pool.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::cuda {

Recipe pool_recipe(const core::Pool& pool);

}  // namespace haloconv::cuda
