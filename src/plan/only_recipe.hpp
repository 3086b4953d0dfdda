#pragma once

#include "core/device.hpp"
#include "core/operation.hpp"
#include "cuda/copy/recipe.hpp"
#include "cuda/norm/recipes.hpp"
#include "cuda/pool.hpp"

namespace haloconv::plan {

// Of any operation but a convolution: these have one way to run.
inline cuda::Recipe only_recipe(const core::Operation& operation, const core::Gpu& gpu) {
  if (const auto* norm = std::get_if<core::Norm>(&operation)) return cuda::norm_recipe(*norm, gpu);
  if (const auto* pool = std::get_if<core::Pool>(&operation)) return cuda::pool_recipe(*pool);
  return cuda::copy_recipe(std::get<core::Copy>(operation));
}

}  // namespace haloconv::plan
