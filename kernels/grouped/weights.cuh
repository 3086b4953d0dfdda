#pragma once

#include "grouped/cores.cuh"
#include "grouped/stencil.cuh"

namespace haloconv::kernels::grouped {

// The first tap between two channels. `out` counts over the whole layer, and `in` within the group.
template <class T>
HALOCONV_DEVICE const T* taps_of(const Operands& operands, const Params& p, int out, int in) {
  const Filter& f = p.filter;
  const int within_group = take_digit(out, p.fan_out);
  return static_cast<const T*>(operands.other) +
         (f.origin + out * f.group_stride + within_group * f.out_stride + in * f.in_stride);
}

// Puts the block's part of the filter into shared memory as [chunk][round][tap], in the form that the cores read.
template <class Spec, int Threads>
HALOCONV_DEVICE void stage_weights(const Operands& operands, const Params& p, const Role& role) {
  using T = typename Spec::T;
  using Cores = CoresOf<Spec>;
  using Folding = FoldOf<Spec>;
  constexpr int kTaps = Stencil<Spec>::kTaps, kRows = Spec::kRowTaps, kColumns = Spec::kUnfoldedTaps;
  constexpr u32 kPlanes = Spec::kMarchTaps, kCopies = Spec::kFold > 1 ? Spec::kFold * Spec::kColumnSpread : 1;
  const u32 weights = role.shared + p.weights;
  const int bytes = p.cells.chunks * p.rounds * kTaps * Cores::kTapBytes;
#pragma unroll 1
  for (int at = ptx::thread_index() * 16; at < bytes; at += Threads * 16) ptx::store_shared(weights + at, Words4{});
  ptx::sync_block();

  // A thread copies one plane of taps, for one pixel of a folded cell.
  const FilterAxis* axes = p.filter.axes;
#pragma unroll 1
  for (u32 i = ptx::thread_index(); i < role.channels(p.cells) * p.fan_in.value * kPlanes * kCopies; i += Threads) {
    const int pixel = i % kCopies, plane = i / kCopies % kPlanes;
    int out = i / (kCopies * kPlanes);
    const int in = take_digit(out, p.fan_in);
    const T* from = taps_of<T>(operands, p, role.first_channel(p.cells) + out, in) + plane * axes[kMarch].stride;
    T values[kColumns][kRows];
#pragma unroll
    for (int tap = 0; tap < kRows * kColumns; ++tap) {
      const int row = tap / kColumns, column = tap % kColumns;
      values[column][row] = ptx::load_input<T>(from + (row * axes[kRow].stride + column * axes[kColumn].stride));
    }
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      const auto place = Folding::template place<Spec::kColumnSpread>(p.filter, column, pixel);
      const u32 to = weights + Cores::Convolving::weight_offset(p, kTaps, out, pixel % Spec::kFold, in, place.pixel) +
                     (plane * kRows * Spec::kColumnTaps + place.tap) * Cores::kTapBytes;
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (!place.exists) break;
        Cores::Convolving::store_weight(to + row * Spec::kColumnTaps * Cores::kTapBytes, values[column][row]);
      }
    }
  }
  ptx::sync_block();
}

// One output from its own taps alone, with both operands in global memory. It stops at the first NaN.
template <class Spec>
HALOCONV_DEVICE float direct_sum(const Operands& operands, const Params& p, const Point& output) {
  using T = typename Spec::T;
  constexpr int kTaps[3] = {Spec::kMarchTaps, Spec::kRowTaps, Spec::kUnfoldedTaps};
  constexpr u32 kSpreads[3] = {Spec::kMarchSpread, Spec::kRowSpread, Spec::kColumnSpread};
  float sum = 0;
#pragma unroll 1
  for (int number = 0; number < kTaps[0] * kTaps[1] * kTaps[2] * p.fan_in.value && sum == sum; ++number) {
    int taps = number;
    const int in = take_digit(taps, p.fan_in);
    Point input{output.outer, divide(output.channel, p.fan_out) * p.fan_in.value + in, {}};
    const T* weight = taps_of<T>(operands, p, output.channel, in);
    bool meets = true;
#pragma unroll
    for (int a = 2; a >= 0; --a) {
      const FilterAxis& axis = p.filter.axes[a];
      const int tap = u32(taps) % kTaps[a], at = output.at[a] * axis.step + tap * axis.dilation - axis.pad;
      taps = u32(taps) / kTaps[a];
      meets = meets && at >= 0 && at % kSpreads[a] == 0;
      input.at[a] = at / kSpreads[a];
      weight += tap * axis.stride;
    }
    if (!meets || !input.lies_in(p.image)) continue;
    const T value = ptx::load_input<T>(static_cast<const T*>(operands.image) + input.offset_in(p.image));
    sum = ptx::fma(ptx::widen(value), ptx::widen(ptx::load_input<T>(weight)), sum);
  }
  return sum;
}

}  // namespace haloconv::kernels::grouped
