#pragma once

#include "common/divisor.cuh"
#include "gemm_tma/params.h"

namespace haloconv::kernels::gemm_tma {

// One item of work. Splits take the boxes of terms in turn.
template <class Spec>
struct Tile {
  int first_box[2];
  int phase[3];
  int split, stages;

  HALOCONV_DEVICE Tile(const Params& p, int item) {
    const int fast = take_digit(item, p.tiles[p.fastest_side]), slow = take_digit(item, p.tiles[1 - p.fastest_side]);
    first_box[0] = (p.fastest_side == 0 ? fast : slow) * Spec::shape().boxes(0);
    first_box[1] = (p.fastest_side == 0 ? slow : fast) * Spec::shape().boxes(1);
    split = take_digit(item, p.splits);
    int taps = 1;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      phase[a] = take_digit(item, p.axes[a].phase_count);
      taps *= p.phases[phase[a]][a].taps;
    }
    const int terms = p.terms.of_a_tap.value * (p.terms_have_taps ? taps : 1);
    stages = divide(terms - split + p.splits.value - 1, p.splits);
  }
};

}  // namespace haloconv::kernels::gemm_tma
