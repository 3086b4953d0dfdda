#pragma once

#include "mma/patch.cuh"

namespace haloconv::kernels::mma {

// The digits of a tap's number, with the width fastest.
HALOCONV_DEVICE Point take_tap(int& number, const Divisor (&taps)[kAxes]) {
  Point tap{};
#pragma unroll
  for (int axis = kWidth; axis > 0; --axis) tap.at[axis] = take_digit(number, taps[axis]);
  return tap;
}

// Where a brick of this launch lies in the weight gradient.
struct Brick {
  Point tap;
  int x_block, y_block, group;

  HALOCONV_DEVICE Brick(const Bricks& bricks, int number) {
    number += bricks.first;
    tap = take_tap(number, bricks.outer_taps);
    x_block = take_digit(number, bricks.x_blocks);
    y_block = take_digit(number, bricks.y_blocks);
    group = number;
  }
};

}  // namespace haloconv::kernels::mma
