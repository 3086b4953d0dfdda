#pragma once

namespace haloconv::kernels::epilogues {

struct MergeMomentsParams {
  static constexpr int kThreads = 64, kShareBytes = 16;
  int channels, shares;  // Channels of all samples.
};

}  // namespace haloconv::kernels::epilogues
