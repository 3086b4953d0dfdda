#pragma once

#include "common/entry.cuh"
#include "loaders/patch.h"
#include "ptx/tma.cuh"

namespace haloconv::kernels::loaders {

// The bits of one element, as a tensor core takes them.
template <class T>
HALOCONV_DEVICE u32 operand_bits(u32 stored) {
  if constexpr (kSame<T, tf32>) return ptx::round_to_tf32(ptx::float_of(stored));
  return stored;
}

// By each warp that has written its part of the ring's current stage.
template <class Ring>
HALOCONV_DEVICE void hand_over(const Ring& ring, int thread) {
  ptx::fence_async_proxy();
  if constexpr (Ring::kChangesHands) {
    ptx::arrive(ring.full());
  } else {
    ptx::sync_warp();
    if (thread % 32 == 0) ptx::arrive(ring.full(), 32);
  }
}

// The frame of a loader that works in small tasks. Each thread starts the loads of a batch of them before it stores
// any, and the first batch is on its way before the stage has room. `Tasks` provides kCount, Held, fetch and store.
template <class Tasks, int Batch, int Threads>
struct ThroughRegisters {
  static constexpr int kArrivals = Threads;

  template <class At, class Ring>
  HALOCONV_DEVICE static void load(const Source& source, const At& at, u32 to, const Ring& ring, int thread) {
    const char* sample = static_cast<const char*>(source.data) + at.sample * source.image.sample_bytes;
#pragma unroll 1
    for (int first = 0; first < Tasks::kCount; first += Batch * Threads) {
      typename Tasks::Held held[Batch];
      const int mine = ptx::here(first + thread);
#pragma unroll
      for (int i = 0; i < Batch; ++i) Tasks::fetch(held[i], sample, source.image, at, mine + i * Threads);
      if (first == 0) ring.wait_for_room();
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        const int task = mine + i * Threads;
        if (task < Tasks::kCount) Tasks::store(held[i], to, task);
      }
    }
    hand_over(ring, thread);
  }
};

}  // namespace haloconv::kernels::loaders
