#pragma once

#include "common/divisor.cuh"
#include "halo/wgrad.h"

namespace haloconv::kernels::halo {

struct DwTile {
  int depth_tap, row_tap, column_tap;  // Outer taps.
  int x_block, y_block, group;

  HALOCONV_DEVICE DwTile(const DwTiles& dw_tiles, int number) {
    group = dw_tiles.first + number;
    column_tap = take_digit(group, dw_tiles.column_taps);
    row_tap = take_digit(group, dw_tiles.row_taps);
    depth_tap = take_digit(group, dw_tiles.depth_taps);
    x_block = take_digit(group, dw_tiles.x_blocks);
    y_block = take_digit(group, dw_tiles.y_blocks);
  }
};

}  // namespace haloconv::kernels::halo
