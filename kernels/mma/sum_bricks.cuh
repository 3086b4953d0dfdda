#pragma once

#include "common/blend.cuh"
#include "mma/brick.cuh"

namespace haloconv::kernels::mma {

// Adds the workers' shares of each brick in a fixed order. Threads follow the gradient's order in memory. Spec: T.
template <class Spec>
struct SumBricks {
  using T = typename Spec::T;
  using Params = SumBricksParams;
  static constexpr int kThreads = Params::kThreads, kMinBlocks = 4;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Bricks& bricks = p.bricks;
    int rest = ptx::block_index() * kThreads + ptx::thread_index();
    int tap = p.taps_fastest ? take_digit(rest, bricks.taps) : 0;
    const int column = take_digit(rest, p.columns);
    if (!p.taps_fastest) tap = take_digit(rest, bricks.taps);
    const int line = rest, row = take_digit(rest, p.rows);
    const Brick brick(bricks, rest);
    const int x = brick.x_block * p.columns.value + column, y = brick.y_block * p.rows.value + row;
    if (rest >= bricks.count.value || x >= bricks.x_channels || y >= bricks.y_channels) return;

    const float* share = static_cast<const float*>(operands.scratch) +
                         (line * p.units + column / 16 * bricks.taps.value + tap) * 16 + column % 16;
    const int share_stride = bricks.count.value * p.rows.value * p.units * 16;
    float sum = 0;
#pragma unroll 16
    for (int worker = 0; worker < bricks.workers; ++worker)
      sum += ptx::load_input<float>(share + worker * share_stride);

    const Point inner = take_tap(tap, bricks.inner_taps);
    i64 offset = (brick.group * bricks.y_channels + y) * p.y_stride + x * p.x_stride;
#pragma unroll
    for (int axis = 1; axis < kAxes; ++axis) offset += (brick.tap.at[axis] + inner.at[axis]) * p.tap_strides[axis];
    Blend<T>(operands).store(static_cast<T*>(operands.output) + offset, sum);
  }
};

}  // namespace haloconv::kernels::mma
