#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "cuda/recipe.hpp"

// Runs the GPU kernels' own sources on host memory. docs/internals/testing.md says what it checks.
namespace haloconv::emulator {

// Memory that kernels may touch.
struct Region {
  std::string name;
  const void* begin = nullptr;
  std::size_t bytes = 0;
  bool writable = false;
};

struct Machine {
  core::Gpu gpu;
  std::uint64_t seed = 1;  // Picks the order of blocks, warps and lanes.
  std::string overlay;     // A folder whose headers take the place of those in kernels/.
};

// Runs launches in order, as on one stream. Throws a Fault (machine/fault.hpp) at the first thing that is illegal.
void run(const Machine& machine, const std::vector<cuda::Launch>& launches, const kernels::Operands& operands,
         const std::vector<Region>& regions);

// Compiles ahead, on all cores.
void compile(const Machine& machine, const std::vector<cuda::Kernel>& kernels);

}  // namespace haloconv::emulator
