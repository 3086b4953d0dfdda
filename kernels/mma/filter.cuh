#pragma once

#include "mma/patch.cuh"

namespace haloconv::kernels::mma {

// A step multiplies 32 bytes of input channels by one tap. A table gives the offset of each run of steps in the patch,
// and in the packed filter, which is [group][slice][32 bytes of inputs][tap][piece][output channel].
HALOCONV_DEVICE u32 run_line(const ForwardParams& p, int run) { return ptx::shared_base() + p.run_table + 8 * run; }

// Where in a step's weights a lane points ldmatrix.
template <int Channels>
HALOCONV_DEVICE int lanes_place_in_step(int lane) {
  return (lane / 8 % 2 * Channels + lane / 16 * 8 + lane % 8) * kPieceBytes;
}

// Brings the weights of one stage.
template <int Channels, int Threads, int Run>
struct FilterLoad {
  static constexpr bool kInBackground = HALOCONV_ARCH >= 80;
  static constexpr u32 kRunPieces = 2 * Channels * Run, kTasks = 4;
  struct Held {
    Words4 pieces[kTasks];
    u32 first;
  };

  const ForwardParams& p;
  const char* filter;
  u32 stage, runs;

  HALOCONV_DEVICE const char* from(u32 first, u32 task) const {
    const u32 piece = first + task * Threads, run = lesser(piece / kRunPieces, runs - 1);
    return filter + piece % kRunPieces * kPieceBytes + ptx::load_shared<u32>(run_line(p, run) + 4);
  }
  HALOCONV_DEVICE u32 to(u32 first, u32 task) const {
    return stage + p.filter_offset + first * kPieceBytes + task * Threads * kPieceBytes;
  }
  HALOCONV_DEVICE u32 count() const { return runs * kRunPieces; }

  HALOCONV_DEVICE void start() const {
    if constexpr (Run > 1) {
      start_adjacent();
    } else {
#pragma unroll 1
      for (u32 first = ptx::thread_index(); first < count(); first += kCopyBatch * Threads) {
        const char* sources[kCopyBatch];
#pragma unroll
        for (u32 i = 0; i < kCopyBatch; ++i) sources[i] = pinned(from(first, i));
#pragma unroll
        for (u32 i = 0; i < kCopyBatch; ++i) {
          if (first + i * Threads < count()) ptx::copy_async<kPieceBytes>(to(first, i), sources[i], true);
        }
      }
    }
  }

  // Layers with runs have one phase, so all inner taps lie together and need no table. A batch is nine of them.
  HALOCONV_DEVICE void start_adjacent() const {
    constexpr int kBatch = ceil_div<int>(3 * kRunPieces, Threads), kHop = Threads * kPieceBytes;
#pragma unroll 1
    for (int step = 0; step < p.chunk_steps.value; ++step) {
#pragma unroll 1
      for (int first = ptx::thread_index(); first < p.filter_pieces; first += kBatch * Threads) {
        const char* const source = pinned(filter + u32(step * p.filter_step_bytes + first * kPieceBytes));
        const u32 target = ptx::here(to(step * p.filter_pieces + first, 0));
        const int left = ptx::here(p.filter_pieces - first);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (i * Threads < left) ptx::copy_async<kPieceBytes>(target + i * kHop, source + i * kHop, true);
        }
      }
    }
  }

  HALOCONV_DEVICE int rounds() const { return ceil_div(count(), kTasks * Threads); }
  HALOCONV_DEVICE Held fetch(int round) const {
    Held held;
    held.first = round * kTasks * Threads + ptx::thread_index();
#pragma unroll
    for (u32 task = 0; task < kTasks; ++task) held.pieces[task] = ptx::load_global<Words4>(from(held.first, task));
    return held;
  }
  HALOCONV_DEVICE void put(const Held& held) const {
#pragma unroll
    for (u32 task = 0; task < kTasks; ++task) {
      if (held.first + task * Threads < count()) ptx::store_shared(to(held.first, task), held.pieces[task]);
    }
  }
};

}  // namespace haloconv::kernels::mma
