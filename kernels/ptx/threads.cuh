#pragma once

#include "common/types.h"

#define HALOCONV_DEVICE __device__ __forceinline__
// A card that acts as another is given that one's number.
#ifndef HALOCONV_ARCH
#define HALOCONV_ARCH (__CUDA_ARCH__ / 10)
#endif

#if __CUDA_ARCH__ >= 700
#define HALOCONV_GRID_CONSTANT __grid_constant__
#else
#define HALOCONV_GRID_CONSTANT
#endif

#define HALOCONV_ENTRY(symbol, Kernel)                                               \
  extern "C" __global__ void __launch_bounds__(Kernel::kThreads, Kernel::kMinBlocks) \
      symbol(const HALOCONV_GRID_CONSTANT haloconv::kernels::Operands operands,      \
             const HALOCONV_GRID_CONSTANT Kernel::Params params) {                   \
    Kernel::run(operands, params);                                                   \
  }

namespace haloconv::kernels::ptx {

// Blocks have one axis; grids have three.
HALOCONV_DEVICE int thread_index() { return int(threadIdx.x); }
HALOCONV_DEVICE int block_index(int axis = 0) {
  return int(axis == 0 ? blockIdx.x : axis == 1 ? blockIdx.y : blockIdx.z);
}
HALOCONV_DEVICE int block_count(int axis = 0) { return int(axis == 0 ? gridDim.x : axis == 1 ? gridDim.y : gridDim.z); }

HALOCONV_DEVICE void sync_block() { __syncthreads(); }
HALOCONV_DEVICE void sync_warp() { __syncwarp(); }
// A barrier among `threads` threads, in whole warps. Ids are 1 to 15.
HALOCONV_DEVICE void sync_named(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// All 32 lanes take part. T is int, u32, float or double.
template <class T>
HALOCONV_DEVICE T shuffle(T value, int from_lane) {
  return __shfl_sync(~0u, value, from_lane);
}
template <class T>
HALOCONV_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(~0u, value, mask);
}

// The same value, but what depends on it is not computed ahead of a loop, where it would hold registers throughout.
HALOCONV_DEVICE int here(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Lets a following launch that `starts_early` begin. It gives no ordering.
HALOCONV_DEVICE void release_next_grid() {
#if HALOCONV_ARCH >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
// Until it returns, a launch that `starts_early` must not touch memory that the one before it writes.
HALOCONV_DEVICE void wait_for_previous_grid() {
#if HALOCONV_ARCH >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// sm_90a: a whole warpgroup gives registers to, or takes them from, the block's pool.
template <int Registers>
HALOCONV_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
HALOCONV_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

}  // namespace haloconv::kernels::ptx
