#pragma once

#include <span>

#include "core/operation.hpp"
#include "plan/choice.hpp"

namespace haloconv::plan {

// A smaller operation of the same kind, on kernels of the original.
struct Miniature {
  core::Operation operation;
  Choice choice;
};

// Its work as a multiple of what one core of the CPU can check in about 10 ms.
double cost_to_check(const core::Operation& operation);

// Halves sizes until that cost is at most 1, as long as every wanted kernel of the choice still runs. No further, so
// that the kernels still see several tiles and ragged edges. A pure function.
// A kernel that only huge tensors take, as with 64-bit offsets, is replaced by the one that small tensors take.
Miniature miniature_of(const core::Operation& operation, const Choice& choice, const core::Gpu& gpu,
                       std::span<const cuda::Kernel> wanted);

// Each once, with those that pack the filter.
std::vector<cuda::Kernel> distinct_kernels(const cuda::Recipe& recipe);

}  // namespace haloconv::plan
