#pragma once

#include <vector>

#include "cuda/families/direct/cost.hpp"

namespace haloconv::cuda::direct {

// The best tilings that a local search finds, and some that differ from the best in one way. The fastest come first.
std::vector<Option> best_options(const Layer& layer, const core::Gpu& gpu);

}  // namespace haloconv::cuda::direct
