#pragma once

#include "copy/elements.cuh"
#include "copy/maps.cuh"

namespace haloconv::kernels::copy {

// A copy in which each element has one source. A slot is an aligned vector of y.
// Spec: X, Y; kVector; kMapping; kCombine; kWhole, whether every slot lies in a row and has an aligned vector of x as
// its source; and then kRepeats, whether x2 has one value along a row.
template <class Spec>
struct Gather {
  using X = typename Spec::X;
  using Y = typename Spec::Y;
  using Params = RowParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 4, kVector = Spec::kVector;
  using Sources = Vector<X, kVector>;

  // One row of each tensor.
  struct Row {
    const X *x, *x2;
    Y* y;
    bool is_padding = false;

    HALOCONV_DEVICE Row(const Operands& operands, const Params& p, int number)
        : x(static_cast<const X*>(operands.image)),
          x2(static_cast<const X*>(operands.other)),
          y(static_cast<Y*>(operands.output)) {
#pragma unroll
      for (int i = 0; i < kOuterAxes; ++i) {
        if (i == p.outer_axes) break;
        const Axis& axis = p.outer[i];
        const int position = take_digit(number, axis.size), source = source_of<Spec::kMapping>(axis, position);
        is_padding |= lies_outside<Spec::kMapping>(axis, source);
        x += source * axis.x_stride;
        x2 += position * axis.x2_stride;
        y += position * axis.y_stride;
      }
      if constexpr (!Spec::kWhole) x = pinned(x), x2 = pinned(x2);
    }
  };

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    int number = ptx::block_index() * kThreads + ptx::thread_index();
    if (number >= p.threads) return;
    const int lane = take_digit(number, p.lanes), length = p.row.size.value;
    const Row row(operands, p, number);
    const int lead = Spec::kWhole ? 0 : int(reinterpret_cast<u64>(row.y) / sizeof(Y) % kVector);
    const auto first_of = [&](int turn) { return (lane + turn * p.lanes.value) * kVector - lead; };

    Sources x[kTurns], x2[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (first_of(turn) < length) load(row, p, first_of(turn), x[turn], x2[turn]);
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int first = first_of(turn);
      if (first >= length) break;
      Vector<Y, kVector> y;
#pragma unroll
      for (int j = 0; j < kVector; ++j) y.at[j] = combined(x[turn].at[j], x2[turn].at[j]);
      if (Spec::kWhole || (first >= 0 && first + kVector <= length)) {
        ptx::store_global(row.y + (kVector == 1 ? first * p.row.y_stride : first), y);
        continue;
      }
#pragma unroll
      for (int j = 0; j < kVector; ++j) {
        if (within(first + j, length)) ptx::store_global(row.y + first + j, y.at[j]);
      }
    }
  }

 private:
  HALOCONV_DEVICE static void load(const Row& row, const Params& p, int first, Sources& x, Sources& x2) {
    const X fill = fill_of<Spec::kMapping, X>(p.fill);
    if constexpr (Spec::kWhole) {
      x = row.is_padding ? repeated<kVector>(fill) : ptx::load_input<Sources>(row.x + first);
      if constexpr (Spec::kCombine != kAlone) {
        x2 = Spec::kRepeats ? repeated<kVector>(ptx::load_input<X>(row.x2)) : ptx::load_input<Sources>(row.x2 + first);
      }
    } else {
      // The offsets within a row fit an int.
      const int stride = int(p.row.x_stride), x2_stride = int(p.row.x2_stride);
#pragma unroll
      for (int j = 0; j < kVector; ++j) {
        const int position = lesser(greater(first + j, 0), p.row.size.value - 1);
        const int source = source_of<Spec::kMapping>(p.row, position);
        const bool is_padding = row.is_padding || lies_outside<Spec::kMapping>(p.row, source);
        x.at[j] = is_padding ? fill : ptx::load_input<X>(row.x + u32(source * stride));
        if constexpr (Spec::kCombine != kAlone) x2.at[j] = ptx::load_input<X>(row.x2 + u32(position * x2_stride));
      }
    }
  }

  HALOCONV_DEVICE static Y combined(const X& x, const X& x2) {
    if constexpr (Spec::kCombine == kMultiply) return ptx::narrow(ptx::widen(x) * ptx::widen(x2), Y{});
    if constexpr (Spec::kCombine == kDivide) return ptx::narrow(ptx::widen(x) / ptx::widen(x2), Y{});
    return converted<Y>(x);
  }
};

}  // namespace haloconv::kernels::copy
