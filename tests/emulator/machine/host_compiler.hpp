#pragma once

#include <string>
#include <string_view>

#include "cuda/recipe.hpp"
#include "instructions.h"

namespace haloconv::emulator {

inline constexpr std::string_view kObjectSuffix = ".kernel.so";

// Compiles a kernel against the twin of ptx/, through a cache on disk, and loads it for good.
// Headers are looked for in the twin, then in `overlay` if it is given, then in the source tree's kernels/.
// A kernel that does not compile is a std::runtime_error, never a Fault.
const Entry& load_kernel(const cuda::Kernel& kernel, int arch, const std::string& overlay);

}  // namespace haloconv::emulator
