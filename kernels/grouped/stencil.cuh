#pragma once

#include "grouped/cores.cuh"

namespace haloconv::kernels::grouped {

// One axis of a filter. A cell has `Spread` outputs (the stride of a data gradient), and reads kReach inputs.
template <int Taps, int Spread, int Shift>
struct FilterAxis {
  static constexpr int kTaps = Taps, kSpread = Spread, kReach = (Taps + Spread - 2 - Shift) / Spread + 1;

  // The tap that joins an input to an output, or a negative number.
  HALOCONV_DEVICE static constexpr int tap(int input, int output) {
    const int tap = input * Spread + Shift - output;
    return tap < Taps ? tap : -1;
  }
};

// Which weight joins each slot to each sum. It is all known when compiling, so inserted zeros cost nothing.
// A step's planes reach the cells of this step and of the kLags - 1 before it.
template <class Spec>
struct Stencil {
  using March = FilterAxis<Spec::kMarchTaps, Spec::kMarchSpread, Spec::kMarchShift>;
  using Row = FilterAxis<Spec::kRowTaps, Spec::kRowSpread, Spec::kRowShift>;
  using Column = FilterAxis<Spec::kColumnTaps, Spec::kColumnSpread, Spec::kColumnShift>;
  static constexpr int kTaps = March::kTaps * Row::kTaps * Column::kTaps;
  static constexpr int kLags = ceil_div(March::kReach, Spec::kPlanes);
  static constexpr int kSlots = Spec::kPlanes * Row::kReach * Column::kReach;
  static constexpr int kOutputs = March::kSpread * Row::kSpread * Column::kSpread;

  struct Triple {
    int plane, row, column;
  };
  HALOCONV_DEVICE static constexpr Triple slot(int index) {
    return {index / (Row::kReach * Column::kReach), index / Column::kReach % Row::kReach, index % Column::kReach};
  }
  HALOCONV_DEVICE static constexpr Triple output(int index) {
    return {index / (Row::kSpread * Column::kSpread), index / Column::kSpread % Row::kSpread, index % Column::kSpread};
  }

  // Negative if there is none.
  HALOCONV_DEVICE static constexpr int tap(int slot_index, int lag, int output_index) {
    const Triple in = slot(slot_index), out = output(output_index);
    const int plane = March::tap(lag * Spec::kPlanes + in.plane, out.plane);
    const int row = Row::tap(in.row, out.row), column = Column::tap(in.column, out.column);
    if (slot_index >= kSlots || plane < 0 || row < 0 || column < 0) return -1;
    return (plane * Row::kTaps + row) * Column::kTaps + column;
  }
};

// The first tap of a pair of channels. `out` counts over the whole layer, and `in` within the group.
template <class T>
HALOCONV_DEVICE const T* filter_of(const Operands& operands, const Params& p, int out, int in) {
  const int within_group = take_digit(out, p.fan_out);
  return static_cast<const T*>(operands.other) +
         (p.filter_origin + out * p.group_stride + within_group * p.out_stride + in * p.in_stride);
}

template <class Shape>
HALOCONV_DEVICE int filter_offset(const Params& p, int tap) {
  constexpr int kRows = Shape::Row::kTaps, kColumns = Shape::Column::kTaps;
  return tap / (kRows * kColumns) * p.tap_strides[kMarch] + tap / kColumns % kRows * p.tap_strides[kRow] +
         tap % kColumns * p.tap_strides[kColumn];
}

// Puts the block's part of the filter into shared memory as [chunk][round][tap], in the form that the cores read.
template <class Spec, int Threads>
HALOCONV_DEVICE void stage_weights(const Operands& operands, const Params& p, const Role& role) {
  using T = typename Spec::T;
  using Cores = CoresOf<Spec>;
  using Shape = Stencil<Spec>;
  constexpr int kTaps = Shape::kTaps, kPlanes = Shape::March::kTaps, kPlaneTaps = kTaps / kPlanes;
  const u32 weights = ptx::shared_base() + p.weights;
  const int bytes = p.cells.chunks * p.rounds * kTaps * Cores::kTapBytes;
#pragma unroll 1
  for (int at = ptx::thread_index() * 16; at < bytes; at += Threads * 16) ptx::store_shared(weights + at, Words4{});
  ptx::sync_block();

#pragma unroll 1
  for (int number = ptx::thread_index(); number < role.channels(p.cells) * p.fan_in.value * kPlanes;
       number += Threads) {
    const int plane = number % kPlanes;
    int out = number / kPlanes;
    const int in = take_digit(out, p.fan_in);
    const T* from = filter_of<T>(operands, p, role.first_channel(p.cells) + out, in) + plane * p.tap_strides[kMarch];
    const u32 to =
        weights + Cores::Convolving::weight_offset(p, kTaps, out, in) + plane * kPlaneTaps * Cores::kTapBytes;
    T values[kPlaneTaps];
#pragma unroll
    for (int tap = 0; tap < kPlaneTaps; ++tap) values[tap] = ptx::load_input<T>(from + filter_offset<Shape>(p, tap));
#pragma unroll
    for (int tap = 0; tap < kPlaneTaps; ++tap)
      Cores::Convolving::store_weight(to + tap * Cores::kTapBytes, values[tap]);
  }
  ptx::sync_block();
}

// One output from its own taps alone, with the image in global memory. It stops at the first NaN.
template <class Spec>
HALOCONV_DEVICE float direct_sum(const Operands& operands, const Params& p, const Tile& image, int step, int cell,
                                 int output, int first_channel, int channel) {
  using T = typename Spec::T;
  using Shape = Stencil<Spec>;
  const i64 group_offset = divide(channel, p.fan_out) * p.fan_in.value * p.image.channel_stride;
  float sum = 0;
#pragma unroll 1
  for (int pair = 0; pair < Shape::kLags * Shape::kSlots && sum == sum; ++pair) {
    const int lag = pair / Shape::kSlots, tap = Shape::tap(pair % Shape::kSlots, lag, output);
    const auto slot = Shape::slot(pair % Shape::kSlots);
    const int plane = image.plane(step + lag, slot.plane);
    const int offset = image.offset_of((cell_offset(p, cell) + tap_offset(p, 0, slot.row, slot.column)) / kChunkBytes);
    if (tap < 0 || offset < 0 || !image.has(plane)) continue;
    const T* pixel = static_cast<const T*>(operands.image) + image.start_of(plane) + offset + group_offset;
    const T* weight = filter_of<T>(operands, p, first_channel + channel, 0) + filter_offset<Shape>(p, tap);
#pragma unroll 1
    for (int in = 0; in < p.fan_in.value; ++in) {
      sum = ptx::fma(ptx::widen(ptx::load_input<T>(pixel + in * p.image.channel_stride)),
                     ptx::widen(ptx::load_input<T>(weight + in * p.in_stride)), sum);
    }
  }
  return sum;
}

}  // namespace haloconv::kernels::grouped
