#pragma once

#include "copy/maps.cuh"

namespace haloconv::kernels::copy {

// A copy in which each element is a weighted sum, taken in a fixed order: interpolation, and the gradient of a mapping.
// A slot is a vector if the row has no map, and else one element, so that neighbouring lanes read neighbouring sources.
// Spec: X, Y; kVector; kMapping; kGradient; kOuter, the number of outer axes.
template <class Spec>
struct Blend {
  using X = typename Spec::X;
  using Y = typename Spec::Y;
  using Real = Accumulator<X>;
  using Params = RowParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2, kVector = Spec::kVector;
  using AxisTaps = Taps<Spec::kMapping, bool(Spec::kGradient), Real>;

  // One tap along the row for each of a thread's slots.
  struct Column {
    int offset[kTurns];
    Real weight[kTurns];
    bool exists[kTurns];
  };

  const Params& p;
  AxisTaps outer[kOuterAxes];
  Real sums[kTurns][kVector] = {};

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    int number = ptx::block_index() * kThreads + ptx::thread_index();
    if (number >= p.threads) return;
    const int lane = take_digit(number, p.lanes);
    const auto position_of = [&](int turn) { return (lane + turn * p.lanes.value) * kVector; };
    Blend blend{p};
    Y* y = static_cast<Y*>(operands.output);
#pragma unroll
    for (int i = 0; i < Spec::kOuter; ++i) {
      const int position = take_digit(number, p.outer[i].size);
      blend.outer[i] = AxisTaps(p.outer[i], position);
      y += position * p.outer[i].y_stride;
    }

    AxisTaps along[kTurns];
    int most = 0;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      along[turn] = AxisTaps(p.row, lesser(position_of(turn), p.row.size.value - 1));
      most = greater(most, along[turn].count());
    }
    for (int tap = 0; tap < most; ++tap) {
      Column column;
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        column.exists[turn] = position_of(turn) < p.row.size.value && tap < along[turn].count();
        column.offset[turn] = column.exists[turn] ? along[turn].source(p.row, tap) * int(p.row.x_stride) : 0;
        column.weight[turn] = along[turn].weight(p.row, tap);
      }
      blend.template add<Spec::kOuter - 1>(static_cast<const X*>(operands.image), 1, column);
    }

#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (position_of(turn) >= p.row.size.value) break;
      Vector<Y, kVector> values;
#pragma unroll
      for (int j = 0; j < kVector; ++j) values.at[j] = ptx::narrow(blend.sums[turn][j], Y{});
      ptx::store_global(y + position_of(turn) * p.row.y_stride, values);
    }
  }

  // Over the taps of this outer axis and of the faster ones.
  template <int Index>
  HALOCONV_DEVICE void add(const X* x, Real weight, const Column& column) {
    if constexpr (Index >= 0) {
      const Axis& axis = p.outer[Index];
#pragma unroll 1
      for (int tap = 0; tap < outer[Index].count(); ++tap) {
        add<Index - 1>(x + outer[Index].source(axis, tap) * axis.x_stride, weight * outer[Index].weight(axis, tap),
                       column);
      }
    } else {
      Vector<X, kVector> values[kTurns];
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        values[turn] = ptx::load_input<Vector<X, kVector>>(x + column.offset[turn]);
      }
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (!column.exists[turn]) continue;
#pragma unroll
        for (int j = 0; j < kVector; ++j) {
          sums[turn][j] = ptx::fma(weight * column.weight[turn], ptx::widen(values[turn].at[j]), sums[turn][j]);
        }
      }
    }
  }
};

}  // namespace haloconv::kernels::copy
