#pragma once

#include "common/team_sum.cuh"
#include "epilogues/epilogue.cuh"
#include "general/indexing.cuh"

namespace haloconv::kernels::general {

// The weight or bias gradient of any problem. A team of threads makes one element, or one split of it for
// SumPartials. Spec: T.
template <class Spec>
struct Correlate {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = CorrelateParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2;
  static constexpr int kChain = 256;  // Terms added in a row, before their sum joins the total.

  // A position (sample, depth, height, width) in the box of y that one tap sees.
  struct Position {
    i64 at[4];

    HALOCONV_DEVICE Position(i64 number, const i64 (&box)[4]) {
#pragma unroll
      for (int a = 3; a > 0; --a) at[a] = take_digit(number, box[a]);
      at[0] = number;
    }
    HALOCONV_DEVICE void advance(const Position& step, const i64 (&box)[4]) {
      int carry = 0;
#pragma unroll
      for (int a = 3; a >= 0; --a) {
        at[a] += step.at[a] + carry;
        carry = a > 0 && at[a] >= box[a];
        if (carry) at[a] -= box[a];
      }
    }
  };

  // Sums the terms first, first + step, ... of one element.
  HALOCONV_DEVICE static Sum share(const Operands& operands, const Params& p, const Element& weight, i64 first,
                                   i64 step) {
    const i64 channel = weight.at[0] / p.k_per_group * p.c_per_group + weight.at[1];
    i64 x_origin = channel * p.x_strides[1], y_origin = weight.at[0] * p.y_strides[1];
    i64 box[4] = {p.batch};
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      const Axis& axis = p.axes[a];
      const i64 origin = weight.at[2 + a] * axis.dilation - axis.pad;
      const Range range = inside(origin, axis.stride, axis.y_size, axis.x_size);
      if (range.count == 0) return 0;
      box[1 + a] = range.count;
      x_origin += (origin + range.first * axis.stride) * p.x_strides[2 + a];
      y_origin += range.first * p.y_strides[2 + a];
    }
    const T* x = static_cast<const T*>(operands.image);
    const T* y = static_cast<const T*>(p.y_only ? operands.image : operands.other);
    const Position stride(step, box);
    Sum total = 0;
    for (Position position(first, box); position.at[0] < p.batch;) {
      Sum sum = 0;
      for (int i = 0; i < kChain && position.at[0] < p.batch; ++i, position.advance(stride, box)) {
        i64 x_at = x_origin + position.at[0] * p.x_strides[0], y_at = y_origin + position.at[0] * p.y_strides[0];
#pragma unroll
        for (int a = 0; a < 3; ++a) {
          x_at += position.at[1 + a] * wrapping_product(p.axes[a].stride, p.x_strides[2 + a]);
          y_at += position.at[1 + a] * p.y_strides[2 + a];
        }
        const Sum value = p.y_only ? Sum(1) : ptx::widen(ptx::load_input<T>(x + x_at));
        sum = ptx::fma(value, ptx::widen(ptx::load_input<T>(y + y_at)), sum);
      }
      total += sum;
    }
    return total;
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Member member(p.teams);
    const int split = ptx::block_index(1);
    const i64 step = i64(ptx::block_count()) * p.teams.count;
    for (i64 first = i64(ptx::block_index()) * p.teams.count; first < p.output.count; first += step) {
      const i64 number = first + member.team;
      const bool wanted = number < p.output.count;
      const Element weight = locate(wanted ? number : 0, p.output);
      Sum sum = wanted ? share(operands, p, weight, split * p.teams.size + member.rank, p.splits * p.teams.size) : 0;
      sum = team_sum(sum, p.teams, member);
      if (!wanted || member.rank != 0) continue;
      if (p.splits > 1) {
        ptx::store_global(static_cast<Sum*>(operands.scratch) + split * p.output.count + number, sum);
      } else {
        epilogues::Epilogue<T, 1>{operands}.store(static_cast<T*>(operands.output) + weight.offset, sum);
      }
    }
  }
};

}  // namespace haloconv::kernels::general
