#pragma once

#include "mma/filter.cuh"
#include "mma/tile.cuh"

// The work of a forward launch. Each block takes every so many items, and each item has some stages.
namespace haloconv::kernels::mma {

// A tile of one phase, for a slice of the output channels and a share of the inputs.
struct Item {
  int slice, group, split;
  Point phase{}, first;  // `first` counts positions of the phase.

  HALOCONV_DEVICE Item(const ForwardParams& p, int number) {
#pragma unroll
    for (int axis = kWidth; axis > 0; --axis) phase.at[axis] = take_digit(number, p.phases[axis].up);
    slice = take_digit(number, p.slices);
    group = take_digit(number, p.groups);
    split = take_digit(number, p.splits);
#pragma unroll
    for (int axis = kWidth; axis >= 0; --axis)
      first.at[axis] = take_digit(number, p.tile.axes[axis].count) * p.tile.axes[axis].size.value;
  }
};

HALOCONV_DEVICE u32 take_small_digit(u32& number, int radix) {
  const u32 quotient = number / greater(radix, 1), digit = number - quotient * radix;
  number = quotient;
  return digit;
}

// An item has a stage for each chunk of input channels and each outer tap of its phase. This is one of them.
struct ItemStage {
  Point corner;
  int step;           // The first 32 bytes of input channels.
  int filter = 0;     // The offset of its first weights in the slice.
  int table = 0;      // Has a bit for each axis along which the phase has fewer inner taps than others.
  int steps, stages;  // `stages` counts the item's, and is 0 if its phase has no taps.

  HALOCONV_DEVICE ItemStage(const ForwardParams& p, const Item& item, u32 number) {
    const int first_chunk = item.split * p.chunks_per_split;
    stages = lesser(p.chunks_per_split, p.chunks - first_chunk);
    steps = p.chunk_steps.value;
    step = (first_chunk + take_small_digit(number, stages)) * steps;
    filter = step * p.filter_step_bytes;
    corner.at[0] = item.first.at[0];
#pragma unroll
    for (int axis = kWidth; axis > 0; --axis) {
      const auto& a = p.tile.axes[axis];
      const auto& phases = p.phases[axis];
      int taps = 0, input = 0;
#pragma unroll 1
      for (int first = 0; taps == 0 && first < lesser(phases.period.value, phases.taps); ++first) {
        input = item.phase.at[axis] + first * a.dilation + phases.shift;
        if (take_digit(input, phases.up) != 0) continue;
        taps = divide(phases.taps - 1 - first, phases.period) + 1;
        filter += first * phases.filter_hop;
      }
      const int outer = a.inner ? lesser(taps, 1) : taps, tap = outer > 1 ? take_small_digit(number, outer) : 0;
      corner.at[axis] = item.first.at[axis] * a.stride + input - a.pad + tap * phases.reach;
      filter += tap * phases.period.value * phases.filter_hop;
      table |= (a.inner && taps > 0 && taps < phases.inner_taps) << (axis - 1);
      steps *= a.inner ? taps : 1;
      stages *= outer;
    }
  }
};

template <int Run, bool Folded>
HALOCONV_DEVICE void write_run_tables(const ForwardParams& p, int threads) {
  const int lines = p.run_table_bytes / kRunLineBytes;
#pragma unroll 1
  for (int entry = ptx::thread_index(); entry < p.run_tables * lines; entry += threads) {
    u32 table = entry, rest = take_small_digit(table, lines) * Run;
    Words2 line{};
#pragma unroll
    for (int digit = 0; digit < kWidth; ++digit) {
      const int axis = tap_axis(digit, Folded);
      const u32 tap = take_small_digit(rest, p.phases[axis].inner_taps - (table >> (axis - 1) & 1));
      line.at[0] += tap * p.tile.axes[axis].tap_hop;
      line.at[1] += tap * p.phases[axis].period.value * p.phases[axis].filter_hop;
    }
    line.at[0] += 2 * rest * p.patch.piece_bytes;
    line.at[1] += rest * p.filter_step_bytes;
    ptx::store_shared(ptx::shared_base() + p.run_table + kRunLineBytes * entry, line);
  }
}

}  // namespace haloconv::kernels::mma
