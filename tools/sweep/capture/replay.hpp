#pragma once

#include "sweep/run/launch.hpp"
#include "sweep/source/kernel.hpp"

namespace haloconv::sweep {

// NVRTC's code may round otherwise than the program's did.
inline constexpr Tolerance kToleranceOfReplays = {1e-3, 1e-6};

struct Replay {
  Launch launch;
  std::vector<Buffer> buffers;  // What a buffer held after the launch is expected of it.
};

// Whether a launch from read_capture has the sizes of the kernel's parameters.
bool fits(const Value& captured, const Kernel& kernel);
// The recorder saw only bytes, so the types come from the kernel.
Replay replay_of(const Value& captured, const Kernel& kernel);

}  // namespace haloconv::sweep
