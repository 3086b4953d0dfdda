#pragma once

#include "core/device.hpp"
#include "core/route.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::cuda {

// Surrounds the recipe of a route's convolution with the route's passes.
Recipe with_passes(const core::Route& route, const core::Gpu& gpu, Recipe recipe);

}  // namespace haloconv::cuda
