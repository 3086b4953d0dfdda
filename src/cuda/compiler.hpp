#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cuda/recipe.hpp"

namespace haloconv::cuda {

struct Binary {
  std::string cubin;
  std::string log;  // With ptxas's report of registers and spills. Empty if it came from the cache.
};

// Compiles kernels of this library for an architecture such as 90, in parallel and through the cache. Needs no GPU.
std::vector<std::shared_ptr<const Binary>> binaries_for(const std::vector<Kernel>& kernels, int arch);

// The same for one kernel, never from the cache.
Binary compile_afresh(const Kernel& kernel, int arch);

std::uint64_t compile_count();

}  // namespace haloconv::cuda
