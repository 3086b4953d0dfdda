#pragma once

#include "common/divisor.cuh"
#include "halo/correlate.h"

namespace haloconv::kernels::halo {

struct Brick {
  int depth_tap, row_tap, column_tap;  // Outer taps.
  int x_block, y_block, group;

  HALOCONV_DEVICE Brick(const Bricks& bricks, int number) {
    group = bricks.first + number;
    column_tap = take_digit(group, bricks.column_taps);
    row_tap = take_digit(group, bricks.row_taps);
    depth_tap = take_digit(group, bricks.depth_taps);
    x_block = take_digit(group, bricks.x_blocks);
    y_block = take_digit(group, bricks.y_blocks);
  }
};

}  // namespace haloconv::kernels::halo
