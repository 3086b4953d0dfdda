#pragma once

#include "core/operation.hpp"
#include "plan/choice.hpp"

namespace haloconv::plan {

// Whether the kernels have been tested on cards of this architecture.
inline bool is_proven(const core::Gpu& gpu) { return gpu.arch == 90; }

// On any other card, checks each kernel of the choice before its first use, on a small operation against the CPU, and
// stores the verdict. If one has ever failed there, this fails as unavailable, with a line that repeats the failure.
void vet(const core::Operation& operation, const Choice& choice, int ordinal);

}  // namespace haloconv::plan
