#pragma once

#include "core/problem.hpp"

// Whether strided views share an element. That is a bounded knapsack problem: slices and permutations of dense
// tensors take a few steps, and a search that grows too long is given up as `undecided`. Nothing is allocated.
namespace haloconv::core {

enum class Overlap { no, yes, undecided };

Overlap self_overlap(const View& view);

// `second` starts `offset` elements after `first`.
Overlap overlap(const View& first, const View& second, Index offset);

}  // namespace haloconv::core
