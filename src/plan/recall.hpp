#pragma once

#include "plan/choice.hpp"

namespace haloconv::plan {

// What a plan runs: a pure function of its arguments and the tuning store. A forced config is never replaced.
// Measured times take the place of estimates. Of the configs that have none, only what choose() gives competes with
// them: it may be newer than the search, and the others are estimated to be slower. With no times, sizes share kernels.
Choice recall_or_choose(const core::Problem& problem, const Device& device, const Constraints& constraints = {},
                        Verdicts wanted = Verdicts::all);

}  // namespace haloconv::plan
