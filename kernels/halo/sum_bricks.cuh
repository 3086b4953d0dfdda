#pragma once

#include "common/blend.cuh"
#include "halo/brick.cuh"

namespace haloconv::kernels::halo {

// Ends the weight gradient. A block adds the workers' sums for a few rows of one window of a brick, in a fixed order,
// and turns them into the gradient's memory order on their way through shared memory. Spec: T.
template <class Spec>
struct SumBricks {
  using T = typename Spec::T;
  using Params = SumBricksParams;
  static constexpr int kThreads = Params::kThreads, kMinBlocks = 2;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    ptx::wait_for_previous_grid();
    add_workers(static_cast<const float*>(operands.scratch), p);
    ptx::sync_block();
    write(operands, p);
  }

 private:
  using Four = Vector<float, 4>;

  // Shared memory is [team][row][tap][channel]; a line is one tap of one row.
  HALOCONV_DEVICE static u32 shared(int line, int channel) {
    return ptx::shared_base() + 4 * (line * Params::kLineFloats + channel);
  }

  // Teams of threads take the workers in turn.
  HALOCONV_DEVICE static void add_workers(const float* scratch, const Params& p) {
    const int lines = p.lines.value;
    const i64 worker_floats = i64(ptx::block_count()) * lines * kWindow;
    const float* partials = scratch + i64(ptx::block_index()) * lines * kWindow;
#pragma unroll 1
    for (int task = ptx::thread_index(); task < p.teams * lines * 4; task += kThreads) {
      const int quad = task % 4;
      int team = task / 4;
      const float* mine = partials + take_digit(team, p.lines) * kWindow + 4 * quad;
      Four sum{};
#pragma unroll 8
      for (int worker = team; worker < p.workers; worker += p.teams) {
        const Four four = ptx::load_global<Four>(mine + worker * worker_floats);
#pragma unroll
        for (int i = 0; i < 4; ++i) sum.at[i] += four.at[i];
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) ptx::store_shared(shared(task / 4, i / 2 * 8 + 2 * quad + i % 2), sum.at[i]);
    }
  }

  HALOCONV_DEVICE static void write(const Operands& operands, const Params& p) {
    int number = ptx::block_index();
    const int row_block = take_digit(number, p.row_blocks), window = take_digit(number, p.windows);
    const Brick brick(p.bricks, number);
    const int first_y = (brick.y_block * p.row_blocks.value + row_block) * p.rows;
    const int first_x = (brick.x_block * p.windows.value + window) * kWindow;
    const int rows = lesser(p.rows, p.bricks.y_per_group - first_y);
    T* gradient = static_cast<T*>(operands.output) + p.gradient.offset(brick.group, first_y, 0, 0, 0);
    const Blend<T> blend(operands);
#pragma unroll 1
    for (int task = ptx::thread_index(); task < p.row_sets * p.taps.value * kWindow; task += kThreads) {
      int rest = task;
      int tap = p.taps_fastest ? take_digit(rest, p.taps) : 0;
      const int channel = rest % kWindow;
      rest /= kWindow;
      if (!p.taps_fastest) tap = take_digit(rest, p.taps);
      if (first_x + channel >= p.x_count) continue;
      T* to = gradient + offset(p, brick, tap, first_x + channel);
#pragma unroll 2
      for (int row = rest; row < rows; row += p.row_sets) {
        float sum = 0;
#pragma unroll 1
        for (int team = 0; team < p.teams; ++team) {
          sum += ptx::load_shared<float>(shared(team * p.lines.value + row * p.taps.value + tap, channel));
        }
        blend.store(to + row * p.gradient.y_stride, sum);
      }
    }
  }

  HALOCONV_DEVICE static i64 offset(const Params& p, const Brick& brick, int tap, int channel) {
    int stem_tap = channel;
    channel = take_digit(stem_tap, p.stem_channels);
    const int s = brick.column_tap + stem_tap + take_digit(tap, p.column_taps);
    const int r = brick.row_tap + take_digit(tap, p.row_taps);
    const auto& tap_strides = p.gradient.tap_strides;
    return channel * p.gradient.x_stride + (brick.depth_tap + tap) * tap_strides[0] + r * tap_strides[1] +
           s * tap_strides[2];
  }
};

}  // namespace haloconv::kernels::halo
