#pragma once

#include <string>

#include "plan/choice.hpp"

namespace haloconv::plan {

// For a problem in strict math that fast math is estimated to run over five times as fast, a sentence that says so.
// Empty for any other.
std::string fast_math_advice(const core::Problem& problem, const Device& device);

// Whether a forward pass with an input's scaling and activation is estimated to beat the same without them, after a
// pass that applies them. In training the weight gradient has to apply them again, but the data gradient may sum.
bool gains_by_loading_norm(const core::Problem& forward, bool trains, const core::Gpu& gpu);

// Whether that layer's data gradient is estimated to make OutputFusion::sums sooner than a pass after it would.
bool gains_by_summing(const core::Problem& forward, const core::Gpu& gpu);

}  // namespace haloconv::plan
