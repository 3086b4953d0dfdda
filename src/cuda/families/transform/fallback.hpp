#pragma once

#include <optional>

#include "core/device.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::cuda::transform {

// The convolution on the ordinary cores, for operands whose range f16 cannot hold. Its kernels depend on no size, and
// its scratch exceeds `scratch_bytes` only for two copies of a weight gradient. Nothing if they cannot serve it.
std::optional<Recipe> fallback(const core::Convolution& convolution, const core::Gpu& gpu, core::Index scratch_bytes);

}  // namespace haloconv::cuda::transform
