#pragma once

#include "epilogues/gradient_sums.cuh"
#include "epilogues/moments.cuh"
#include "epilogues/moments.h"

namespace haloconv::kernels::epilogues {

// A warp merges the shares of one sample's one channel, in a fixed order. Spec: Share.
template <class Spec>
struct MergeMoments {
  using Params = MergeMomentsParams;
  using Share = typename Spec::Share;
  static constexpr int kThreads = Params::kThreads, kMinBlocks = 1, kBatch = 8;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const int channel = ptx::block_index() * (kThreads / 32) + ptx::thread_index() / 32,
              lane = ptx::thread_index() % 32;
    ptx::wait_for_previous_grid();
    if (channel >= p.channels) return;
    const Share* shares = static_cast<const Share*>(operands.scratch) + channel * p.shares;
    Share total{};
#pragma unroll 1
    for (int first = lane; first < p.shares; first += 32 * kBatch) {
      Share batch[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + 32 * i < p.shares) batch[i] = ptx::load_global<Share>(shares + first + 32 * i);
      }
#pragma unroll
      for (const Share& share : batch) total.merge(share);
    }
    merge_lanes(total, 1);
    if (lane == 0) total.store(static_cast<float*>(operands.extra[kMoments]), channel, p.channels);
  }
};

}  // namespace haloconv::kernels::epilogues
