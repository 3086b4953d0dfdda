#pragma once

#include "common/entry.cuh"

namespace haloconv::kernels::halo {

// Writes one window of a weight gradient whose channels of x are adjacent, up to `channels` of them. Each of four
// neighbouring threads brings the channels 0, 1, 8 and 9 from its own on. The whole warp must call it.
template <class T>
HALOCONV_DEVICE void store_window(const Operands& operands, T* window, int channels, u32 thread,
                                  const Vector<float, 4>& sums) {
  // Neighbours trade pairs, so that the four fill a whole sector.
  const bool is_odd = thread % 2 != 0;
  float values[4];
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    const float traded = ptx::shuffle_xor(is_odd ? sums.at[j] : sums.at[j + 2], 1);
    values[j] = is_odd ? traded : sums.at[j];
    values[j + 2] = is_odd ? sums.at[j + 2] : traded;
  }
  const int first = is_odd * 8 + thread % 4 / 2 * 4;
  const bool wanted = first < channels;
  const auto old = wanted && operands.beta_f32 != 0 ? ptx::load_global<Vector<T, 4>>(window + first) : Vector<T, 4>{};
#pragma unroll
  for (int j = 0; j < 4; ++j)
    values[j] = ptx::fma(operands.beta_f32, ptx::widen(old.at[j]), operands.alpha_f32 * values[j]);
  const Words2 words{{ptx::narrow_pair(values[0], values[1], T{}), ptx::narrow_pair(values[2], values[3], T{})}};
  ptx::store_global_if(wanted, window + first, words);
}

}  // namespace haloconv::kernels::halo
