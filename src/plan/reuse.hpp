#pragma once

#include <vector>

#include "plan/choice.hpp"

namespace haloconv::plan {

// Bounds the kernels that many sizes of one layer compile. The first three sizes that this process meets keep `usual`.
// A later one may run on a kernel that the layer already has, or on one that serves every size.
// A problem keeps its kernel for as long as the process lives, but which that is depends on the sizes before it.
Choice with_few_kernels(const core::Problem& problem, const Device& device, const Constraints& constraints,
                        Choice usual);

// What with_few_kernels may compile for these problems beside their usual choices, in whatever order they come.
std::vector<Choice> choices_in_reserve(const std::vector<core::Problem>& problems, const core::Gpu& gpu);

}  // namespace haloconv::plan
