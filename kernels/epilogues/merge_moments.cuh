#pragma once

#include "epilogues/moments.cuh"
#include "epilogues/moments.h"

namespace haloconv::kernels::epilogues {

// A warp merges the summaries of one sample's one channel, in a fixed order.
template <class Spec>
struct MergeMoments {
  using Params = MergeMomentsParams;
  static constexpr int kThreads = Params::kThreads, kMinBlocks = 1, kBatch = 8;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const int channel = ptx::block_index() * (kThreads / 32) + ptx::thread_index() / 32,
              lane = ptx::thread_index() % 32;
    ptx::wait_for_previous_grid();
    if (channel >= p.channels) return;
    const Summary* shares = static_cast<const Summary*>(operands.scratch) + channel * p.shares;
    Summary total{};
#pragma unroll 1
    for (int first = lane; first < p.shares; first += 32 * kBatch) {
      Summary batch[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + 32 * i < p.shares) batch[i] = ptx::load_global<Summary>(shares + first + 32 * i);
      }
#pragma unroll
      for (const Summary& share : batch) total.merge(share);
    }
    total.merge_lanes(1);
    if (lane > 0) return;
    float* moments = static_cast<float*>(operands.extra[kMoments]) + 2 * channel;
    ptx::store_global(moments, total.mean);
    ptx::store_global(moments + 1, total.spread < 0 ? 0 : total.spread / total.count);
  }
};

}  // namespace haloconv::kernels::epilogues
