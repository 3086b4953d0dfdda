#pragma once

#include "common/blend.cuh"
#include "common/divisor.cuh"
#include "reduction/params.h"

namespace haloconv::kernels::reduction {

// Adds the shares of a split reduction in a fixed order. Spec: T.
template <class Spec>
struct SumSplits {
  using T = typename Spec::T;
  using Params = SumSplitsParams;
  static constexpr int kThreads = Params::kThreads, kMinBlocks = 4;

  // A branch, so that all sizes of a layer share this kernel.
  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    p.neighbours == 4 ? add<4>(operands, p) : add<1>(operands, p);
  }

  template <int Count>
  HALOCONV_DEVICE static void add(const Operands& operands, const Params& p) {
    using Sums = Vector<float, Count>;
    const int first = (ptx::block_index() * kThreads + ptx::thread_index()) * Count;
    int rest = first, channel = 0;
    T* to = static_cast<T*>(operands.output);
#pragma unroll
    for (int axis = 0; axis < 5; ++axis) {
      const int position = take_digit(rest, p.sizes[axis]);
      to += position * p.strides[axis];
      if (axis == p.channel_axis) channel = position;
    }
    ptx::wait_for_previous_grid();
    if (first >= p.count) return;

    Sums sums{};
#pragma unroll 4
    for (int split = 0; split < p.splits; ++split) {
      const Sums share = ptx::load_global<Sums>(static_cast<const float*>(operands.scratch) + split * p.count + first);
#pragma unroll
      for (int i = 0; i < Count; ++i) sums.at[i] += share.at[i];
    }
    const Blend<T> blend(operands);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      blend.store(to + i * p.strides[0], sums.at[i], blend.bias(p.channel_axis == 0 ? channel + i : channel));
    }
  }
};

}  // namespace haloconv::kernels::reduction
