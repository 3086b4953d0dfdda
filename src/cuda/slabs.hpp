#pragma once

#include <functional>

#include "core/device.hpp"
#include "core/slabs.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::cuda {

// The most that an assembled image may take. A mere copy gets less, but smaller slabs would lose Winograd's gain to
// their last, partial waves.
core::Index slab_bytes(const core::Gpu& gpu, bool only_copies);

// Assembles and convolves one slab after another, through the same scratch and with one packed filter.
Recipe in_slabs(const core::Slabs& slabs, const core::Gpu& gpu,
                const std::function<Recipe(const core::Convolution&)>& recipe_of);

}  // namespace haloconv::cuda
