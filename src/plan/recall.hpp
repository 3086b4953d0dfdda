#pragma once

#include "plan/choice.hpp"

namespace haloconv::plan {

// The fastest config in the tuning store that is still offered and fits the limit, or else what choose() gives.
// The store counts only if it has timed that one too, so neither a narrow search nor an old one can do harm.
// A forced config is never replaced. See also with_few_kernels().
Choice recall_or_choose(const core::Problem& problem, const Device& device, const Constraints& constraints = {},
                        Verdicts wanted = Verdicts::all);

}  // namespace haloconv::plan
