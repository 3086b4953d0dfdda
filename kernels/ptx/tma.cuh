#pragma once

#include "ptx/barrier.cuh"

// sm_90: TMA, which completes on barriers in shared memory.
namespace haloconv::kernels::ptx {

HALOCONV_DEVICE void arrive(u32 barrier, int count) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}
// The phase then also waits for so many bytes.
HALOCONV_DEVICE void arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// A thread's ordinary writes to shared memory reach wgmma and TMA only after this.
HALOCONV_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// On sm_120 a load that might go to another block compiles to a call. Older toolkits have only that form.
#if __CUDA_ARCH__ >= 1000
#define HALOCONV_TO_SHARED ".shared::cta"
#else
#define HALOCONV_TO_SHARED ".shared::cluster"
#endif

// Addresses and size are multiples of 16.
HALOCONV_DEVICE void load_bytes(u32 to, const void* from, int bytes, u32 barrier) {
  asm volatile("cp.async.bulk" HALOCONV_TO_SHARED
               ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}

// A hint. Otherwise TMA waits for each map in turn, at its first use.
HALOCONV_DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Coordinates come innermost first. The shared address is a multiple of 128; swizzling follows address bits.
// Do not pass two neighbouring kernel parameters as they are: ptxas 13.0 can read them with one 64-bit load into an
// odd uniform register, which shifts the coordinates by an axis.
HALOCONV_DEVICE void load_box(u32 to, const TensorMap& map, int c0, int c1, int c2, int c3, int c4, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.5d" HALOCONV_TO_SHARED
               ".global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2,%3,%4,%5,%6}], [%7];" ::"r"(to),
               "l"(&map), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(c4), "r"(barrier)
               : "memory");
}

// By an im2col map of 1 to 3 spatial axes: the pixels from `corner` of `sample` on, each moved by `offsets`.
HALOCONV_DEVICE void load_pixels(u32 to, const TensorMap& map, int axes, int channel, const int (&corner)[3],
                                 int sample, const int (&offsets)[3], u32 barrier) {
#define HALOCONV_IM2COL(rank, coordinates, moves)                                                                  \
  asm volatile("cp.async.bulk.tensor." rank HALOCONV_TO_SHARED                                                     \
               ".global.im2col.mbarrier::complete_tx::bytes"                                                       \
               " [%0], [%1, {%2," coordinates ",%6}], [%7], {" moves "};" ::"r"(to),                               \
               "l"(&map), "r"(channel), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(sample), "r"(barrier), \
               "h"(u16(offsets[0])), "h"(u16(offsets[1])), "h"(u16(offsets[2]))                                    \
               : "memory")
  if (axes == 1) {
    HALOCONV_IM2COL("3d", "%3", "%8");
  } else if (axes == 2) {
    HALOCONV_IM2COL("4d", "%3,%4", "%8,%9");
  } else {
    HALOCONV_IM2COL("5d", "%3,%4,%5", "%8,%9,%10");
  }
#undef HALOCONV_IM2COL
}

#undef HALOCONV_TO_SHARED

// Coordinates are 0 or above. What falls past the tensor's end is dropped, but only in whole pieces of 16 bytes.
HALOCONV_DEVICE void store_box(const TensorMap& map, int c0, int c1, int c2, int c3, int c4, u32 from) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%1,%2,%3,%4,%5}], [%6];" ::"l"(&map),
               "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(c4), "r"(from)
               : "memory");
}
HALOCONV_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// Waits until all but this thread's latest `Pending` groups have read their shared memory.
template <int Pending>
HALOCONV_DEVICE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

}  // namespace haloconv::kernels::ptx
