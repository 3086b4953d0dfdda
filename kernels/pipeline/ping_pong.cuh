#pragma once

#include "common/entry.cuh"
#include "ptx/tma.cuh"

namespace haloconv::kernels {

// Gives warpgroups the tensor cores in turn. Left alone they finish a tile together, and the cores then idle while
// all of them store; in turns, one stores while the next multiplies.
template <int Groups>
class PingPongBarrier {
 public:
  static constexpr int kBytes = 8 * Groups;

  HALOCONV_DEVICE static void init(u32 barriers) {
#pragma unroll
    for (int group = 0; group < Groups; ++group) ptx::init_barrier(barriers + 8 * group, 4);
  }

  HALOCONV_DEVICE PingPongBarrier(u32 barriers, int group)
      : mine_(barriers + 8 * group), next_(barriers + 8 * ((group + 1) % Groups)), parity_(group == 0) {}

  HALOCONV_DEVICE void take() {
    ptx::wait(mine_, parity_);
    parity_ ^= 1;
  }

  HALOCONV_DEVICE void pass() const {
    ptx::sync_warp();
    if (ptx::thread_index() % 32 == 0) ptx::arrive(next_);
  }

 private:
  u32 mine_, next_;
  int parity_;
};

}  // namespace haloconv::kernels
