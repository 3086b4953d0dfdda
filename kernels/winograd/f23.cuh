#pragma once

#include "common/entry.cuh"
#include "winograd/f23.h"

// Winograd's F(2,3) along one axis: the outputs y0 and y1 of the inputs d0 to d3 and the taps g0 to g2, from four
// products instead of six. The other axes and the channels are summed within each term, as ever.
//   m0 = (d2 - d1) (g0 - g1 + g2) / 2     m2 = (d0 - d2) g0     y0 = m1 + m0 + m2
//   m1 = (d1 + d2) (g0 + g1 + g2) / 2     m3 = (d3 - d1) g2     y1 = m1 - m0 + m3
// Each output uses only its own three inputs, so a NaN stays in its receptive field.
namespace haloconv::kernels::winograd {

// Term number `term` multiplies d[first] + sign * d[second].
struct Inputs {
  int first, second;
  float sign;
};

HALOCONV_DEVICE Inputs inputs_of(int term) {
  return {0x3012 >> 4 * term & 3, 0x1221 >> 4 * term & 3, term == 1 ? 1.f : -1.f};
}

HALOCONV_DEVICE float weight_of(int term, float g0, float g1, float g2) {
  return term == 0 ? (g0 + g2 - g1) / 2 : term == 1 ? (g0 + g2 + g1) / 2 : term == 2 ? g0 : g2;
}

// The terms pass through one tile of open sums, which holds y0 after m2 and y1 after m3. Meanwhile y1 waits here.
template <int Count>
class WaitingSums {
 public:
  // After m0 and after m1. The sums start as zero.
  template <class Tile>
  HALOCONV_DEVICE void follow(Tile& tile) {
#pragma unroll
    for (int i = 0; i < Count; ++i) sums_[i] = ptx::fma(-2.f, sums_[i], tile[i]);
  }

  // After an output has been stored.
  template <class Tile>
  HALOCONV_DEVICE void reopen(bool is_last, Tile& tile) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      tile[i] = is_last ? 0 : sums_[i];
      sums_[i] = 0;
    }
  }

 private:
  float sums_[Count] = {};
};

}  // namespace haloconv::kernels::winograd
