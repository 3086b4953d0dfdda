#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cuda/nvrtc.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::cuda {

// Compiles kernels of this library for an architecture such as 90, in parallel and through the cache. Needs no GPU,
// and no NVRTC if the cache has them all. Equal kernels give the same pointer for as long as the process lives.
// With a driver's version, the binaries are ones that it can load.
std::vector<std::shared_ptr<const Binary>> binaries_for(const std::vector<Kernel>& kernels, int arch,
                                                        int driver_version = 0);

// The same for one kernel, never from the cache.
Binary compile_afresh(const Kernel& kernel, int arch);

std::uint64_t compile_count();

}  // namespace haloconv::cuda
