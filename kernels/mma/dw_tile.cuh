#pragma once

#include "mma/tile.cuh"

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

// A consumer's share of a dw tile.
template <class Spec>
struct DwShare {
  int first_unit, first_column, team;

  HALOCONV_DEVICE explicit DwShare(const DwTiles& dw_tiles) : team(ptx::here(ptx::thread_index()) / 32) {
    first_unit = take_digit(team, dw_tiles.unit_warps) * Spec::shape().consumers.rows;
    first_column = take_digit(team, dw_tiles.channel_warps) * Spec::shape().consumers.columns;
  }
};

// Where in x's patch a unit's piece lies, from a pixel's first tap.
template <class T>
HALOCONV_DEVICE u32 offset_of_unit(const WgradParams& p, int unit, int piece) {
  const Point tap = take_tap(unit, p.dw_tiles.inner_taps);
  int offset = (lesser(unit, p.dw_tiles.windows - 1) * int(sizeof(T)) + piece) * p.x.piece_bytes;
#pragma unroll
  for (int axis = 1; axis < kAxes; ++axis) offset += tap.at[axis] * p.tile.axes[axis].tap_hop;
  return offset;
}

}  // namespace haloconv::kernels::mma
