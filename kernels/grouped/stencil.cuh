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

// The weights between two channels. `out` counts over the whole layer, and `in` within the group.
template <class Spec>
struct Weights {
  using T = typename Spec::T;
  using Folding = Fold<Spec::kFold>;
  const Params& p;
  const T* first;
  int out, in;

  HALOCONV_DEVICE Weights(const Operands& operands, const Params& params, int out_channel, int in_channel)
      : p(params), out(out_channel), in(in_channel) {
    int group = out;
    const int within_group = Folding::channel(take_digit(group, p.fan_out));
    first = static_cast<const T*>(operands.other) + (p.filter_origin + group * p.group_stride +
                                                     within_group * p.out_stride + Folding::channel(in) * p.in_stride);
  }

  // Negative where a folded filter has no weight.
  HALOCONV_DEVICE int column(int tap) const {
    return Folding::template tap<Spec::kColumnSpread>(p, tap % Spec::kColumnTaps, out, in);
  }
  HALOCONV_DEVICE T load(int plane, int tap) const {
    if (column(tap) < 0) return {};
    return ptx::load_input<T>(first + (plane * p.tap_strides[kMarch] + tap / Spec::kColumnTaps * p.tap_strides[kRow] +
                                       column(tap) * p.tap_strides[kColumn]));
  }
};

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
    const Weights<Spec> from(operands, p, role.first_channel(p.cells) + out, in);
    const u32 to =
        weights + Cores::Convolving::weight_offset(p, kTaps, out, in) + plane * kPlaneTaps * Cores::kTapBytes;
    T values[kPlaneTaps];
#pragma unroll
    for (int tap = 0; tap < kPlaneTaps; ++tap) values[tap] = from.load(plane, tap);
#pragma unroll
    for (int tap = 0; tap < kPlaneTaps; ++tap)
      Cores::Convolving::store_weight(to + tap * Cores::kTapBytes, values[tap]);
  }
  ptx::sync_block();
}

// One output from its own taps alone, with the image in global memory. It stops at the first NaN.
template <class Spec>
HALOCONV_DEVICE float direct_sum(const Operands& operands, const Params& p, const Tile<Fold<Spec::kFold>>& image,
                                 int step, int cell, int output, int first_channel, int channel) {
  using T = typename Spec::T;
  using Shape = Stencil<Spec>;
  constexpr int kPlaneTaps = Spec::kRowTaps * Spec::kColumnTaps;
  const int first_input = divide(channel, p.fan_out) * p.fan_in.value;
  float sum = 0;
#pragma unroll 1
  for (int pair = 0; pair < Shape::kLags * Shape::kSlots && sum == sum; ++pair) {
    const int lag = pair / Shape::kSlots, tap = Shape::tap(pair % Shape::kSlots, lag, output);
    const auto slot = Shape::slot(pair % Shape::kSlots);
    const int plane = image.plane(step + lag, slot.plane);
    const int offset =
        image.offset_of((cell_offset(p, cell) + tap_offset(p, 0, slot.row, slot.column)) / p.image.pixel_bytes);
    if (tap < 0 || offset < 0 || !image.has(plane)) continue;
    const T* pixel = static_cast<const T*>(operands.image) + image.start_of(plane) + offset;
#pragma unroll 1
    for (int in = 0; in < p.fan_in.value; ++in) {
      const Weights<Spec> weights(operands, p, first_channel + channel, in);
      if (weights.column(tap) < 0) continue;
      const T value = ptx::load_input<T>(pixel + Fold<Spec::kFold>::offset(p.image, first_input + in));
      sum = ptx::fma(ptx::widen(value), ptx::widen(weights.load(tap / kPlaneTaps, tap % kPlaneTaps)), sum);
    }
  }
  return sum;
}

}  // namespace haloconv::kernels::grouped
