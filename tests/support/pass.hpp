#pragma once

#include <functional>

#include "cuda/recipe.hpp"
#include "support/array.hpp"
#include "support/target.hpp"

namespace haloconv::testing {

// Where a buffer is on the target.
using Locate = std::function<void*(GuardedBytes&)>;

// One pass of a norm or a copy, for each kind of target.
struct Pass {
  std::function<core::Index(const core::Cpu&)> cpu_workspace;
  std::function<void(const core::Cpu&, const Locate&, void* workspace)> on_cpu;
  std::function<cuda::Recipe(const core::Gpu&)> recipe;
  std::function<kernels::Operands(const Locate&, void* workspace)> operands;
  std::vector<GuardedBytes*> read, written;
};

// `usual`, unless HALOCONV_TEST_COPIES asks for another number of random cases.
int cases_to_draw(int usual);

// Throws unless both runs give the same bits, and inputs and guard zones come back unchanged.
void run_twice(Pass pass, const Target& target, std::uint64_t seed);

}  // namespace haloconv::testing
