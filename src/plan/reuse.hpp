#pragma once

#include "plan/choice.hpp"

namespace haloconv::plan {

// HALOCONV_FEW_KERNELS: for a layer that this process has met at other sizes, a slower candidate whose kernels it has
// already loaded takes the place of `usual`. The more kernels the layer has, the more time is given up to save another.
// One problem keeps its kernel for as long as the process lives, but which that is depends on the sizes before it.
Choice with_few_kernels(const core::Problem& problem, const Device& device, const Constraints& constraints,
                        Choice usual);

}  // namespace haloconv::plan
