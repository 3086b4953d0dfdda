#pragma once

#include "common/divisor.cuh"
#include "mma/params.h"

namespace haloconv::kernels::mma {

struct Point {
  int at[kAxes];
};

HALOCONV_DEVICE Point point_in(const Tile& tile, int pixel) {
  Point point;
#pragma unroll
  for (int axis = kWidth; axis > 0; --axis) point.at[axis] = take_digit(pixel, tile.axes[axis].size);
  point.at[0] = pixel;
  return point;
}

// A stack is `Rows` pixels one below the other, which divides the tile's height. Returns the pixel in its row i.
template <int Rows>
HALOCONV_DEVICE int stacked_pixel(const Tile& tile, int stack, int i) {
  const Divisor& width = tile.axes[kWidth].size;
  const int column = take_digit(stack, width);
  return (stack * Rows + i) * width.value + column;
}

// Where in a patch the pixel's first tap lies.
HALOCONV_DEVICE int offset_in_patch(const Tile& tile, const Point& point) {
  int offset = 0;
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) offset += point.at[axis] * tile.axes[axis].hop;
  return offset;
}

// Adding this to a code carries into the coordinate's guard if the coordinate is `index` or more.
HALOCONV_DEVICE u32 carry_from(const Field& field, int index) {
  return u32(greater(field.room - index, 0)) << field.first;
}

HALOCONV_DEVICE u32 code_of(const Tile& tile, const Point& point) {
  u32 code = 0;
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) code += point.at[axis] << tile.axes[axis].field.first;
  return code;
}

// What of a tile lies past the image's end, which is `left` positions from its corner.
HALOCONV_DEVICE u32 overhang_of(const Tile& tile, const Point& left) {
  u32 overhang = 0;
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) overhang += carry_from(tile.axes[axis].field, left.at[axis]);
  return overhang;
}

HALOCONV_DEVICE bool is_inside(u32 code, u32 overhang, u32 guards) { return ((code + overhang) & guards) == 0; }

}  // namespace haloconv::kernels::mma
