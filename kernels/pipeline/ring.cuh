#pragma once

#include "common/entry.cuh"
#include "ptx/tma.cuh"

namespace haloconv::kernels {

// One thread's place in a ring of shared-memory stages, each with a `full` and an `empty` barrier. If producers
// rework a stage before they hand it over, its first writes make `Landings` arrivals on a third.
template <int Stages, int StageBytes, int Landings = 0, int Teams = 1>
class Ring {
 public:
  static constexpr int kBytes = Stages * StageBytes, kBarrierBytes = (Landings > 0 ? 24 : 16) * Stages;
  // Whether one thread can overwrite what another wrote in a stage's last round. The readers' release orders the two,
  // but racecheck sees that only if every writer both arrives on `full` and waits for it, which is slower.
  static constexpr bool kChangesHands = Stages % Teams != 0 || Landings > 0;

  // Takes the ring's place for those first writes.
  struct Landing {
    static constexpr bool kChangesHands = true;
    const Ring& ring;

    HALOCONV_DEVICE u32 full() const { return ring.barriers_ + 16 * Stages + 8 * ring.stage_; }
    HALOCONV_DEVICE void wait_for_room() const { ring.wait_for_room(); }
    // Until there is room, the barrier may be a whole phase behind, which its parity cannot tell from being ahead.
    HALOCONV_DEVICE void wait_for_data() const {
      ring.wait_for_room();
      ptx::wait(full(), ring.parity_);
    }
  };

  HALOCONV_DEVICE Ring(u32 data, u32 barriers) : data_(data), barriers_(barriers) {}

  // By one thread, before the block synchronises.
  HALOCONV_DEVICE void init(int writer_arrivals, int reader_arrivals) const {
#pragma unroll 1
    for (int stage = 0; stage < Stages; ++stage) {
      ptx::init_barrier(barriers_ + 16 * stage, writer_arrivals);
      ptx::init_barrier(barriers_ + 16 * stage + 8, reader_arrivals);
      if constexpr (Landings > 0) ptx::init_barrier(barriers_ + 16 * Stages + 8 * stage, Landings);
    }
    ptx::fence_async_proxy();
  }

  HALOCONV_DEVICE u32 data(int back = 0) const { return data_ + stage(back) * StageBytes; }
  HALOCONV_DEVICE u32 full() const { return barriers_ + 16 * stage_; }
  HALOCONV_DEVICE void wait_for_room() const {
    ptx::wait(full() + 8, parity_ ^ 1);
    if constexpr (kChangesHands) ptx::wait(full(), parity_ ^ 1);
  }
  HALOCONV_DEVICE void wait_for_data() const { ptx::wait(full(), parity_); }
  HALOCONV_DEVICE Landing landing() const { return {*this}; }

  // By a whole warp that has finished reading the stage `back` before the current one.
  HALOCONV_DEVICE void release(int back = 0) const {
    ptx::sync_warp();
    if (ptx::thread_index() % 32 == 0) ptx::arrive(barriers_ + 16 * stage(back) + 8);
  }

  // By each thread that has. racecheck follows its loads only so.
  HALOCONV_DEVICE void release_own() const { ptx::arrive(full() + 8); }

  HALOCONV_DEVICE void advance() {
    if (++stage_ < Stages) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  // Past stages that others read.
  HALOCONV_DEVICE void skip(int count) {
    const u32 reached = stage_ + count;
    stage_ = reached % Stages;
    parity_ ^= reached / Stages % 2;
  }

 private:
  HALOCONV_DEVICE int stage(int back) const {
    return back > 0 && stage_ < back ? stage_ - back + Stages : stage_ - back;
  }

  u32 data_, barriers_;
  int stage_ = 0, parity_ = 0;
};

}  // namespace haloconv::kernels
