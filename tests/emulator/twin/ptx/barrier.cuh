#pragma once

#include "ptx/threads.cuh"

namespace haloconv::kernels::ptx {

using emulator::arrive_after_copies;
using emulator::init_barrier;

inline void arrive(u32 barrier) { emulator::arrive(barrier, 0); }
inline void wait(u32 barrier, int parity, u32 /*nanoseconds*/ = 0) { emulator::wait(barrier, parity); }

}  // namespace haloconv::kernels::ptx
