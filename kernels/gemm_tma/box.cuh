#pragma once

#include "gemm_tma/tile.cuh"
#include "ptx/tma.cuh"

namespace haloconv::kernels::gemm_tma {

// Where one of a stage's boxes lies, those of the rows first. Past the end of a side it is the last box again, for sums
// that are never stored.
template <class Spec>
class Box {
  static constexpr int kRowBoxes = Spec::shape().boxes(0), kTerms = kLineBytes / sizeof(typename Spec::T);

 public:
  HALOCONV_DEVICE Box(const Params& p, const Tile<Spec>& tile, int stage, int number) : side_(number >= kRowBoxes) {
    int of_side =
        lesser(number + (side_ ? tile.first_box[1] - kRowBoxes : tile.first_box[0]), p.sides[side_].count - 1);
    int of_terms = tile.split + lesser(stage, tile.stages - 1) * p.splits.value;
    const int across = take_digit(of_side, p.sides[side_].of_a_tap) * kBox;
    const int along = take_digit(of_terms, p.terms.of_a_tap) * kTerms;
    const bool transposed = side_ ? Spec::shape().transposed[1] : Spec::shape().transposed[0];
    element_ = transposed ? across : along;
    line_ = (transposed ? along : across) + of_side * p.sample_pixels;
    int tap = of_terms + (p.sample_pixels == 0 ? of_side : 0);
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      const Axis& axis = p.axes[a];
      const Phase& phase = p.phases[tile.phase[a]][a];
      taps_[a] = phase.first[side_] + (a < 2 ? take_digit(tap, phase.radix) : tap) * axis.tap_steps[side_];
      corner_[a] = side_ == p.image_side ? axis.lower + take_digit(line_, axis.pixels) * axis.stride : 0;
    }
  }

  HALOCONV_DEVICE void load(const Operands& operands, const Params& p, u32 to, u32 barrier) const {
    if (side_ == p.image_side) {
      ptx::load_pixels(to, operands.maps[side_], p.image_axes, element_, corner_, line_, taps_, barrier);
    } else {
      ptx::load_box(to, operands.maps[side_], element_, line_, taps_[0], taps_[1], taps_[2], barrier);
    }
  }

 private:
  int side_, element_;
  int line_;  // Of an image, the corner takes all but the sample from it.
  int corner_[3], taps_[3];
};

}  // namespace haloconv::kernels::gemm_tma
