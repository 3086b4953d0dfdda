#pragma once

#include "common/entry.cuh"
#include "elementwise/params.h"

namespace haloconv::kernels::elementwise {

// Copies the image to the output, which may be the same memory, through any strides and an activation.
// Spec: T, and kVector, the elements in one access.
template <class Spec>
struct Copy {
  using T = typename Spec::T;
  using Params = CopyParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 1, kVector = Spec::kVector;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    i64 rest = i64(ptx::block_index()) * kThreads + ptx::thread_index();
    if (rest >= p.vectors) return;
    i64 from = p.from_offset, to = 0;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      i64 position = rest;
      rest = 0;
      // A dense tensor has one axis, and pays for no division.
      if (axis + 1 < p.rank) {
        rest = position / p.axes[axis].size;
        position -= rest * p.axes[axis].size;
      }
      from += position * p.axes[axis].from_stride;
      to += position * p.axes[axis].to_stride;
    }

    auto values = ptx::load_global<Vector<T, kVector>>(static_cast<const T*>(operands.image) + from);
    if (p.activation != Activation::none) {
#pragma unroll
      for (T& element : values.at) {
        const auto value = ptx::widen(element);
        if (p.activation == Activation::relu_keeping_nan ? value <= 0 : !(value > 0)) element = T{};
      }
    }
    ptx::store_global(static_cast<T*>(operands.output) + to, values);
  }
};

}  // namespace haloconv::kernels::elementwise
