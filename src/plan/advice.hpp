#pragma once

#include <string>

#include "plan/choice.hpp"

namespace haloconv::plan {

// For a problem in strict math that fast math is estimated to run over five times as fast, a sentence that says so.
// Empty for any other.
std::string fast_math_advice(const core::Problem& problem, const Device& device);

}  // namespace haloconv::plan
