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

// Where a dw tile of this launch lies in the weight gradient.
struct DwTile {
  Point tap;
  int x_block, y_block, group;

  HALOCONV_DEVICE DwTile(const DwTiles& dw_tiles, int number) {
    number += dw_tiles.first;
    tap = take_tap(number, dw_tiles.outer_taps);
    x_block = take_digit(number, dw_tiles.x_blocks);
    y_block = take_digit(number, dw_tiles.y_blocks);
    group = number;
  }
};

}  // namespace haloconv::kernels::mma
