#pragma once

#include "common/team_sum.cuh"
#include "epilogues/epilogue.cuh"
#include "general/indexing.cuh"

namespace haloconv::kernels::general {

// The forward pass or the data gradient of any problem: each thread makes one output from the taps that reach it.
// With kShared a team of threads makes one output, or one split of it for SumPartials. Spec: T, kBackward, kShared.
template <class Spec>
struct Gather {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = GatherParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2;

  // Along one axis: `count` pairs of a position in the image and a tap.
  struct Pairs {
    i64 count, position, position_step, tap, tap_step;
  };
  struct Loop {
    i64 count, image_step, filter_step;
  };

  HALOCONV_DEVICE static Pairs forward_pairs(const Axis& axis, i64 output) {
    const i64 origin = output * axis.stride - axis.pad;
    const Range taps = inside(origin, axis.dilation, axis.taps, axis.x_size);
    return {taps.count, origin + taps.first * axis.dilation, axis.dilation, taps.first, 1};
  }

  // By doubling, since the product may not fit. For a < modulus.
  HALOCONV_DEVICE static i64 product_modulo(u64 a, u64 b, u64 modulus) {
    u64 result = 0;
    for (; b != 0; b /= 2) {
      if (b % 2 != 0) result += result + a < modulus ? a : a - modulus;
      a += a + a < modulus ? a : a - modulus;
    }
    return i64(result);
  }

  // Solves position * stride + tap * dilation = output + pad.
  HALOCONV_DEVICE static Pairs backward_pairs(const Axis& axis, i64 output) {
    i64 target = output + axis.pad;
    if (target < 0 || take_digit(target, axis.gcd) != 0) return {};
    const i64 tap = product_modulo(target % axis.tap_step, axis.inverse, axis.tap_step);
    if (tap >= axis.taps) return {};
    const i64 position = (target - tap * axis.y_step) / axis.tap_step;
    const i64 limit = (axis.taps - 1 - tap) / axis.tap_step + 1;
    const Range steps = inside(axis.y_size - 1 - position, axis.y_step, limit, axis.y_size);
    if (steps.count == 0) return {};
    return {steps.count, position - steps.first * axis.y_step, -axis.y_step, tap + steps.first * axis.tap_step,
            axis.tap_step};
  }

  // Each loop has a sum of its own, which keeps the rounding error of long reductions small.
  template <int Level>
  HALOCONV_DEVICE static Sum dot(const T* image, const T* filter, const Loop (&loops)[4]) {
    const Loop& loop = loops[Level];
    Sum sum = 0;
#pragma unroll(Level == 3 ? 4 : 1)
    for (i64 i = 0; i < loop.count; ++i) {
      const T* value = image + i * loop.image_step;
      const T* weight = filter + i * loop.filter_step;
      if constexpr (Level == 3) {
        sum = ptx::fma(ptx::widen(ptx::load_input<T>(value)), ptx::widen(ptx::load_input<T>(weight)), sum);
      } else {
        sum += dot<Level + 1>(value, weight, loops);
      }
    }
    return sum;
  }

  HALOCONV_DEVICE static Sum result(const Operands& operands, const Params& p, const Element& output, int share) {
    i64 group = output.at[1];
    const i64 channel = take_digit(group, p.output_channels);
    const T* image = static_cast<const T*>(operands.image) + output.at[0] * p.image_strides[0] +
                     group * p.image_channels * p.image_strides[1];
    const T* filter =
        static_cast<const T*>(operands.other) + group * p.group_stride + channel * p.output_channel_stride;
    Loop taps[3];
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      const i64 at = output.at[2 + a];
      const Pairs pairs = Spec::kBackward ? backward_pairs(p.axes[a], at) : forward_pairs(p.axes[a], at);
      if (pairs.count == 0) return 0;
      image += pairs.position * p.image_strides[2 + a];
      filter += pairs.tap * p.tap_strides[a];
      taps[a] = {pairs.count, wrapping_product(pairs.position_step, p.image_strides[2 + a]),
                 wrapping_product(pairs.tap_step, p.tap_strides[a])};
    }
    const Loop channels{p.image_channels, p.image_strides[1], p.image_channel_stride};
    const bool last = p.channels_innermost != 0;
    Loop loops[4] = {last ? taps[0] : channels, last ? taps[1] : taps[0], last ? taps[2] : taps[1],
                     last ? channels : taps[2]};
#pragma unroll
    for (int level = 3; Spec::kShared && level >= 0; --level) {
      Loop& loop = loops[level];
      const int bits = p.share_bits[level], parts = 1 << bits, part = share & (parts - 1);
      if (part >= loop.count) return 0;
      image += part * loop.image_step;
      filter += part * loop.filter_step;
      loop = {(loop.count - part + parts - 1) >> bits, wrapping_product(loop.image_step, parts),
              wrapping_product(loop.filter_step, parts)};
      share >>= bits;
    }
    return dot<0>(image, filter, loops);
  }

  HALOCONV_DEVICE static void run_in_teams(const Operands& operands, const Params& p) {
    const Member member(p.teams);
    const int split = ptx::block_index(1);
    const i64 number = i64(ptx::block_index()) * p.teams.count + member.team;
    const bool wanted = number < p.output.count;
    const Element output = locate(wanted ? number : 0, p.output);
    Sum sum = wanted ? result(operands, p, output, split * p.teams.size + member.rank) : 0;
    sum = team_sum(sum, p.teams, member);
    if (!wanted || member.rank != 0) return;
    if (p.splits > 1) {
      ptx::store_global(static_cast<Sum*>(operands.scratch) + split * p.output.count + number, sum);
    } else {
      const epilogues::Epilogue<T, 1> epilogue{operands};
      epilogue.store(static_cast<T*>(operands.output) + output.offset, sum, epilogue.bias_if(true, output.at[1]));
    }
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    if constexpr (Spec::kShared) return run_in_teams(operands, p);
    const epilogues::Epilogue<T, 1> epilogue{operands};
    const i64 step = i64(ptx::block_count()) * kThreads;
    for (i64 i = i64(ptx::block_index()) * kThreads + ptx::thread_index(); i < p.output.count; i += step) {
      const Element output = locate(i, p.output);
      epilogue.store(static_cast<T*>(operands.output) + output.offset, result(operands, p, output, 0),
                     epilogue.bias_if(true, output.at[1]));
    }
  }
};

}  // namespace haloconv::kernels::general
