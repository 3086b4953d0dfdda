#pragma once

#include "cpu/family.hpp"

// fp8 on the CPU: the operands are widened, which is exact, and convolved in f32. It is there to give a GPU's results,
// and is no faster than f32.
namespace haloconv::cpu {

// The convolution between those steps: dense, in f32, and with nothing after its sums.
core::Problem widened(const core::Problem& problem);

// `convolution` runs that problem.
std::unique_ptr<Routine> in_fp8(const core::Problem& problem, const core::Cpu& cpu,
                                std::unique_ptr<Routine> convolution);

}  // namespace haloconv::cpu
