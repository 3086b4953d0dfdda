#pragma once

#include "common/entry.cuh"
#include "mma/params.h"
#include "ptx/tma.cuh"

namespace haloconv::kernels::mma {

// One warp's place in a ring of stages. Unlike that of pipeline/ring.cuh, its sizes are arguments, and it needs no TMA.
class Ring {
  // From sm_80 on that costs nothing, and the sanitizers cannot follow a warp that leaves it to one lane.
  static constexpr bool kEveryLaneArrives = HALOCONV_ARCH >= 80;

 public:
  HALOCONV_DEVICE explicit Ring(const Stages& stages) : stages_(stages) {}

  // Before the block synchronises. `copies` is as for `hand_over`.
  HALOCONV_DEVICE static void init(int consumer_warps, bool copies) {
    constexpr int kArrivals = kEveryLaneArrives ? 32 : 1;
    if (ptx::thread_index() >= kMostSlots) return;
    const u32 head = ptx::shared_base() + ptx::thread_index() * kSlotHeadBytes;
    ptx::init_barrier(head, kArrivals * kProducerWarps + copies * kProducers);
    ptx::init_barrier(head + 8, kArrivals * consumer_warps);
    if constexpr (HALOCONV_ARCH >= 90) ptx::fence_async_proxy();
  }

  HALOCONV_DEVICE u32 data() const { return ptx::shared_base() + stages_.first + slot_ * stages_.bytes; }
  HALOCONV_DEVICE u32 full() const { return ptx::shared_base() + slot_ * kSlotHeadBytes; }
  HALOCONV_DEVICE u32 note() const { return full() + 16; }
  HALOCONV_DEVICE bool is_first_lap() const { return lap_ == 0; }

  // Producers are usually ahead, and have a whole stage's time to notice.
  HALOCONV_DEVICE void wait_for_room() const { ptx::wait(full() + 8, ~lap_ & 1, 200); }
  // For this thread's TMA loads.
  HALOCONV_DEVICE void expect(int bytes) { expected_ += bytes; }
  template <bool Copies, bool UsesTma>
  HALOCONV_DEVICE void hand_over() {
    if constexpr (Copies) ptx::arrive_after_copies(full());
    if constexpr (UsesTma) ptx::arrive_expecting(full(), expected_);
    if constexpr (!UsesTma) arrive(full());
    expected_ = 0;
    advance();
  }
  // A thread may not end while its copies are under way.
  HALOCONV_DEVICE void leave() const {
    if constexpr (HALOCONV_ARCH >= 80) ptx::commit_copies(), ptx::wait_for_copies<0>();
  }

  HALOCONV_DEVICE void wait_for_data() const { ptx::wait(full(), lap_ & 1); }
  HALOCONV_DEVICE void release() {
    arrive(full() + 8);
    advance();
  }

 private:
  HALOCONV_DEVICE static void arrive(u32 barrier) {
    if constexpr (!kEveryLaneArrives) ptx::sync_warp();
    if (kEveryLaneArrives || ptx::thread_index() % 32 == 0) ptx::arrive(barrier);
  }

  HALOCONV_DEVICE void advance() {
    if (++slot_ < stages_.slots) return;
    slot_ = 0;
    ++lap_;
  }

  const Stages& stages_;
  int slot_ = 0, expected_ = 0;
  u32 lap_ = 0;
};

}  // namespace haloconv::kernels::mma
