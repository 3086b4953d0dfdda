#pragma once

#include "epilogues/store.cuh"

namespace haloconv::kernels::epilogues {

// For an odd number of adjacent 16-bit channels, which can only be stored one at a time. From the accumulators, such
// a store would touch a sector of each of eight pixels. Here a warp passes its sums through shared memory, so that a
// store covers 32 channels of one pixel. `Tile` is as for Store.
template <class T, class Tile>
struct StoreByPixel {
  HALOCONV_DEVICE static void run(Tile& tile, const Operands& operands, const Image& image, const Corner& at,
                                  u32 staging) {
    const u32 thread = ptx::here(ptx::thread_index()), lane = thread % 32;
    const u32 mine = staging + thread / 32 * staging_bytes_per_warp(kSlice);
    Lanes lanes{int(at.channel + lane), int(lesser(kSlice, at.channel_end - at.channel) - lane)};
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      lanes.bias[i] = Finish{operands}.bias_if(32 * i < lanes.left, i64(lanes.channel) + 32 * i);
    }
    char* sample = static_cast<char*>(operands.output) + at.sample * image.sample_bytes;
#pragma unroll
    for (int place = 0; place < Tile::kLines * Tile::kRun; ++place) {
      const int line = place / Tile::kRun, column = place % Tile::kRun;
      ptx::sync_warp();
#pragma unroll
      for (int value = 0; value < Tile::kValues; value += 2) {
        ptx::store_shared(mine + lane / 4 * kPitch + 4 * channel_of_value(value, lane % 4, 2),
                          Vector<float, 2>{{tile.sum(line, column, value), tile.sum(line, column, value + 1)}});
      }
      ptx::sync_warp();
      const auto start = tile.line(thread - lane, line);
      const int plane = at.plane + start.plane, row = at.row + start.row, first = at.column + start.column + column;
      const int pixels = image.holds(plane, row) ? lesser(ceil_div(image.columns - first, Tile::kColumnStep), 8) : 0;
      char* to = sample + image.offset(lanes.channel, plane, row, first);
      const u64 step = u64(image.column_bytes) * Tile::kColumnStep;
      if (operands.beta_f32 != 0) {
#pragma unroll 1
        for (int i = 0; i < pixels; ++i)
          write<true>(operands, lanes, mine + i * kPitch + 4 * lane, to + i * step, true);
      } else {
#pragma unroll
        for (int i = 0; i < 8; ++i)
          write<false>(operands, lanes, mine + i * kPitch + 4 * lane, to + i * step, i < pixels);
      }
    }
  }

 private:
  using Finish = Epilogue<T, 1>;
  static constexpr int kSlice = 4 * Tile::kValues, kRounds = ceil_div(kSlice, 32);
  static constexpr int kPitch = staging_bytes_per_warp(kSlice) / 8;

  // A lane takes every 32nd channel from `channel` on, of the `left` that follow it in the slice.
  struct Lanes {
    int channel, left;
    float bias[kRounds];
  };

  template <bool AddsOld>
  HALOCONV_DEVICE static void write(const Operands& operands, const Lanes& lanes, u32 from, char* to, bool inside) {
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      Finish{operands}.store_if(
          inside & (32 * i < lanes.left), reinterpret_cast<T*>(to) + 32 * i, {ptx::load_shared<float>(from + 128 * i)},
          [&](int) { return lanes.bias[i]; }, {}, AddsOld);
    }
  }
};

}  // namespace haloconv::kernels::epilogues
