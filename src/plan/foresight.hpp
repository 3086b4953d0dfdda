#pragma once

#include <string_view>
#include <vector>

#include "core/problem.hpp"

namespace haloconv::plan {

// Guesses the forward passes that will follow `current` in a model. `layers` has a problem's line for each of its
// convolutions, in the order of their definition, with no batch, input, type or layout. Invalid ones are left out.
std::vector<core::Problem> foresee(const core::Problem& current, std::string_view layers);

}  // namespace haloconv::plan
