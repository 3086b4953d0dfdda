#pragma once

#include <random>
#include <vector>

#include "core/problem_text.hpp"
#include "support/target.hpp"

namespace haloconv::testing {

bool has_hopper();

// One pass of a layer in a tensor-core type, with many kinds of geometry and channel count, and at most `most_flops`.
core::Problem random_dense_problem(std::mt19937_64& random, double most_flops);

// The same layer, perhaps in fast math, and with some of the fusions that the halo kernels do.
core::Problem with_random_options(std::mt19937_64& random, const core::Problem& problem);

// What either halo family offers.
std::vector<core::Config> halo_configs(const core::Problem& problem, const Target& target);

}  // namespace haloconv::testing
