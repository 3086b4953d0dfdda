#pragma once

#include "common/blend.cuh"
#include "halo/dw_tile.cuh"
#include "halo/window.cuh"

namespace haloconv::kernels::halo {

// Ends the weight gradient. A block adds the splits' sums for a few rows of one window of a dw tile, in a fixed order.
// Unless they can go straight to the gradient, they take its memory order on their way through shared memory. Spec: T.
template <class Spec>
struct SumDwTiles {
  using T = typename Spec::T;
  using Params = SumDwTilesParams;
  static constexpr int kThreads = Params::kThreads, kMinBlocks = 2;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Share share(operands, p);
    ptx::wait_for_previous_grid();
    if (p.goes_straight) return add_and_write(operands, p, share);
    add_splits(p, share);
    ptx::sync_block();
    write(operands, p, share);
  }

 private:
  using Four = Vector<float, 4>;

  // This block's.
  struct Share {
    DwTile dw_tile;
    int first_x, rows;
    T* gradient;            // At its first row.
    const float* partials;  // Of the first split.
    i64 split_floats;

    HALOCONV_DEVICE Share(const Operands& operands, const Params& p)
        : dw_tile(p.dw_tiles, divide(divide(ptx::block_index(), p.row_blocks), p.windows)) {
      int number = ptx::block_index();
      const int first_y = (dw_tile.y_block * p.row_blocks.value + take_digit(number, p.row_blocks)) * p.rows;
      first_x = (dw_tile.x_block * p.windows.value + take_digit(number, p.windows)) * kWindow;
      rows = lesser(p.rows, p.dw_tiles.y_per_group - first_y);
      gradient = static_cast<T*>(operands.output) + p.gradient.offset(dw_tile.group, first_y, 0, 0, 0);
      partials = static_cast<const float*>(operands.scratch) + i64(ptx::block_index()) * p.lines.value * kWindow;
      split_floats = i64(ptx::block_count()) * p.lines.value * kWindow;
    }
  };

  // A thread takes a quarter of each of several lines, and has their loads in flight together.
  HALOCONV_DEVICE static void add_and_write(const Operands& operands, const Params& p, const Share& share) {
    constexpr int kLinesAtOnce = 4, kLineStep = kThreads / 4;
    const u32 thread = ptx::thread_index();
#pragma unroll 1
    for (int first = 0; first < p.lines.value; first += kLinesAtOnce * kLineStep) {
      const int line = first + thread / 4;
      const float* mine = share.partials + first * kWindow + 4 * thread;
      Four sums[kLinesAtOnce] = {};
#pragma unroll 2
      for (int split = 0; split < p.splits; ++split, mine += share.split_floats) {
#pragma unroll
        for (int i = 0; i < kLinesAtOnce; ++i) {
          const bool exists = line + i * kLineStep < p.lines.value;
          const Four four = exists ? ptx::load_global<Four>(mine + i * kLineStep * kWindow) : Four{};
#pragma unroll
          for (int j = 0; j < 4; ++j) sums[i].at[j] += four.at[j];
        }
      }
#pragma unroll
      for (int i = 0; i < kLinesAtOnce; ++i) {
        if (first + i * kLineStep >= p.lines.value) break;
        int row = line + i * kLineStep;
        const int tap = take_digit(row, p.taps);
        T* window = share.gradient + row * p.gradient.y_stride + share.first_x + tap_offset(p, share.dw_tile, tap, 0);
        store_window(operands, window, row < share.rows ? p.x_count - share.first_x : 0, thread, sums[i]);
      }
    }
  }

  // Shared memory is [team][row][tap][channel]; a line is one tap of one row.
  HALOCONV_DEVICE static u32 shared(int line, int channel) {
    return ptx::shared_base() + 4 * (line * Params::kLineFloats + channel);
  }

  // Teams of threads take the splits in turn.
  HALOCONV_DEVICE static void add_splits(const Params& p, const Share& share) {
#pragma unroll 1
    for (int task = ptx::thread_index(); task < p.teams * p.lines.value * 4; task += kThreads) {
      const int quad = task % 4;
      int team = task / 4;
      const float* mine = share.partials + take_digit(team, p.lines) * kWindow + 4 * quad;
      Four sum{};
#pragma unroll 8
      for (int split = team; split < p.splits; split += p.teams) {
        const Four four = ptx::load_global<Four>(mine + split * share.split_floats);
#pragma unroll
        for (int i = 0; i < 4; ++i) sum.at[i] += four.at[i];
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) ptx::store_shared(shared(task / 4, i / 2 * 8 + 2 * quad + i % 2), sum.at[i]);
    }
  }

  HALOCONV_DEVICE static void write(const Operands& operands, const Params& p, const Share& share) {
    const Blend<T> blend(operands);
#pragma unroll 1
    for (int task = ptx::thread_index(); task < p.row_sets * p.taps.value * kWindow; task += kThreads) {
      int rest = task;
      int tap = p.taps_fastest ? take_digit(rest, p.taps) : 0;
      const int channel = rest % kWindow;
      rest /= kWindow;
      if (!p.taps_fastest) tap = take_digit(rest, p.taps);
      int stem_tap = share.first_x + channel;
      if (stem_tap >= p.x_count) continue;
      const int x_channel = take_digit(stem_tap, p.stem_channels);
      T* to = share.gradient + x_channel * p.gradient.x_stride + tap_offset(p, share.dw_tile, tap, stem_tap);
#pragma unroll 2
      for (int row = rest; row < share.rows; row += p.row_sets) {
        float sum = 0;
#pragma unroll 1
        for (int team = 0; team < p.teams; ++team) {
          sum += ptx::load_shared<float>(shared(team * p.lines.value + row * p.taps.value + tap, channel));
        }
        blend.store(to + row * p.gradient.y_stride, sum);
      }
    }
  }

  HALOCONV_DEVICE static i64 tap_offset(const Params& p, const DwTile& dw_tile, int tap, int stem_tap) {
    const int s = dw_tile.column_tap + stem_tap + take_digit(tap, p.column_taps);
    const int r = dw_tile.row_tap + take_digit(tap, p.row_taps);
    const auto& tap_strides = p.gradient.tap_strides;
    return (dw_tile.depth_tap + tap) * tap_strides[0] + r * tap_strides[1] + s * tap_strides[2];
  }
};

}  // namespace haloconv::kernels::halo
