#pragma once

#include "common/entry.cuh"

namespace haloconv::kernels::halo {

// Four neighbouring threads hold a window of a weight gradient: each the channels 0, 1, 8 and 9 from its own on. They
// trade pairs, so that each has four adjacent channels and together they fill whole sectors.
struct WindowQuarter {
  int first_channel;
  Vector<float, 4> sums;

  // By the whole warp.
  HALOCONV_DEVICE WindowQuarter(u32 thread, const Vector<float, 4>& held) {
    const bool is_odd = thread % 2 != 0;
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const float traded = ptx::shuffle_xor(is_odd ? held.at[j] : held.at[j + 2], 1);
      sums.at[j] = is_odd ? traded : held.at[j];
      sums.at[j + 2] = is_odd ? held.at[j + 2] : traded;
    }
    first_channel = is_odd * 8 + thread % 4 / 2 * 4;
  }
};

}  // namespace haloconv::kernels::halo
