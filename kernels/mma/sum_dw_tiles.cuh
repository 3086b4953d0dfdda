#pragma once

#include "common/blend.cuh"
#include "mma/dw_tile.cuh"

namespace haloconv::kernels::mma {

// Adds the splits' shares of each dw tile in a fixed order. Threads follow the gradient's order in memory.
// Spec: T.
template <class Spec>
struct SumDwTiles {
  using T = typename Spec::T;
  using Params = SumDwTilesParams;
  static constexpr int kThreads = Params::kThreads, kMinBlocks = 2;

  // A branch, so that all sizes of a layer share this kernel.
  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    p.thread_rows == 8 ? add<8>(operands, p) : add<1>(operands, p);
  }

  template <int Rows>
  HALOCONV_DEVICE static void add(const Operands& operands, const Params& p) {
    constexpr int kUnroll = 16 / Rows;
    const DwTiles& dw_tiles = p.dw_tiles;
    int rest = ptx::block_index() * kThreads + ptx::thread_index();
    int tap = p.taps_fastest ? take_digit(rest, dw_tiles.taps) : 0;
    const int column = take_digit(rest, p.columns);
    if (!p.taps_fastest) tap = take_digit(rest, dw_tiles.taps);
    const int line = rest * Rows, row = take_digit(rest, p.row_sets) * Rows, rows = p.row_sets.value * Rows;
    const DwTile dw_tile(dw_tiles, rest);
    const int x = dw_tile.x_block * p.columns.value + column, y = dw_tile.y_block * rows + row;
    const float* share = static_cast<const float*>(operands.scratch) +
                         (line * p.units + column / 16 * dw_tiles.taps.value + tap) * 16 + column % 16;
    const Point inner = take_tap(tap, dw_tiles.inner_taps);
    T* to = static_cast<T*>(operands.output) + (dw_tile.group * dw_tiles.y_channels + y) * p.y_stride + x * p.x_stride;
#pragma unroll
    for (int axis = 1; axis < kAxes; ++axis) to += (dw_tile.tap.at[axis] + inner.at[axis]) * p.tap_strides[axis];
    ptx::wait_for_previous_grid();
    if (rest >= dw_tiles.count.value || x >= dw_tiles.x_channels) return;

    float sums[Rows] = {};
#pragma unroll kUnroll
    for (int split = 0; split < dw_tiles.splits; ++split, share += dw_tiles.count.value * rows * p.units * 16) {
#pragma unroll
      for (int i = 0; i < Rows; ++i)
        sums[i] += ptx::float_of(ptx::load_input_if<4>(true, share + i * p.units * 16).at[0]);
    }
    const Blend<T> blend(operands);
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      if (y + i < dw_tiles.y_channels) blend.store(to + i * p.y_stride, sums[i]);
    }
  }
};

}  // namespace haloconv::kernels::mma
