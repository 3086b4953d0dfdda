#pragma once

#include "common/blend.cuh"
#include "halo/brick.cuh"

namespace haloconv::kernels::halo {

// Ends the weight gradient. A block adds the workers' sums for one channel of y in one brick, in a fixed order, and
// turns them into the gradient's memory order on their way through shared memory. Spec: T.
template <class Spec>
struct SumBricks {
  using T = typename Spec::T;
  using Params = SumBricksParams;
  using Four = Vector<float, 4>;
  static constexpr int kThreads = Params::kThreads, kMinBlocks = 4;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    int number = ptx::block_index();
    const int row = take_digit(number, p.y_channels);
    const Brick brick(p.bricks, number);
    const int y_channel = brick.y_block * p.y_channels.value + row;
    const int count = p.taps.value * p.x_channels.value;
    ptx::wait_for_previous_grid();
    if (y_channel >= p.bricks.y_per_group) return;

    // Teams of threads take the workers in turn. Each leaves [tap][x channel] in shared memory.
    const int teams = p.teams, team_floats = p.taps.value * pitch(p);
    const i64 worker_floats = i64(p.bricks.count.value) * p.y_channels.value * count;
    const float* partials = static_cast<const float*>(operands.scratch) + i64(ptx::block_index()) * count;
    for (int task = 4 * ptx::thread_index(); task < teams * count; task += 4 * kThreads) {
      int tap = task;
      const int channel = take_digit(tap, p.x_channels);
      int team = tap;
      tap = take_digit(team, p.taps);
      Four sum{};
#pragma unroll 4
      for (int worker = team; worker < p.workers; worker += teams) {
        const Four four = ptx::load_global<Four>(partials + worker * worker_floats + (task - team * count));
#pragma unroll
        for (int i = 0; i < 4; ++i) sum.at[i] += four.at[i];
      }
      ptx::store_shared(ptx::shared_base() + 4 * (team * team_floats + tap * pitch(p) + channel), sum);
    }
    ptx::sync_block();

    const Blend<T> blend(operands);
    T* gradient = static_cast<T*>(operands.output) + (i64(brick.group) * p.bricks.y_per_group + y_channel) * p.y_stride;
    for (int i = ptx::thread_index(); i < count; i += kThreads) {
      int slow = i;
      const int fast = take_digit(slow, p.taps_fastest ? p.taps : p.x_channels);
      const int tap = p.taps_fastest ? fast : slow, channel = p.taps_fastest ? slow : fast;
      if (brick.x_block * p.x_channels.value + channel >= p.x_count) continue;
      float sum = 0;
      for (int team = 0; team < teams; ++team) {
        sum += ptx::load_shared<float>(ptx::shared_base() + 4 * (team * team_floats + tap * pitch(p) + channel));
      }
      blend.store(gradient + offset(p, brick, tap, brick.x_block * p.x_channels.value + channel), sum);
    }
  }

 private:
  HALOCONV_DEVICE static int pitch(const Params& p) { return p.x_channels.value + Params::kPadding; }

  HALOCONV_DEVICE static i64 offset(const Params& p, const Brick& brick, int tap, int channel) {
    int stem_tap = channel;
    channel = take_digit(stem_tap, p.stem_channels);
    const int s = brick.column_tap + stem_tap + take_digit(tap, p.column_taps);
    const int r = brick.row_tap + take_digit(tap, p.row_taps);
    return channel * p.x_stride + (brick.depth_tap + tap) * p.tap_strides[0] + r * p.tap_strides[1] +
           s * p.tap_strides[2];
  }
};

}  // namespace haloconv::kernels::halo
