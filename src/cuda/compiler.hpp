#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cuda/nvrtc.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::cuda {

// Compiles kernels of this library, in parallel and through the cache. Needs no GPU, and no NVRTC if the cache has them
// all. Equal kernels give the same pointer for as long as the process lives. A long wait is reported on stderr.
std::vector<std::shared_ptr<const Binary>> binaries_for(const std::vector<Kernel>& kernels, const Target& target);
inline auto binaries_for(const std::vector<Kernel>& kernels, int arch, int driver_version = 0) {
  return binaries_for(kernels, Target{arch, driver_version});
}

// Whether a later process will find the kernel in the cache.
bool is_cached(const Kernel& kernel, const Target& target);

// Whether asking for it would mean waiting for the compiler.
bool needs_compiling(const Kernel& kernel, const Target& target);

// One kernel, never from the cache.
Binary compile_afresh(const Kernel& kernel, int arch);

std::uint64_t compile_count();

}  // namespace haloconv::cuda
