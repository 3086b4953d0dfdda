#pragma once

#include "common/entry.cuh"

namespace haloconv::kernels::ptx {

using emulator::wgmma_commit;
using emulator::wgmma_fence;

template <int Pending>
void wgmma_wait() {
  static_assert(Pending >= 0);
  emulator::wgmma_wait(Pending);
}

template <int Count>
void pin(float (&)[Count]) {}

template <class T, int Columns, bool TransposeA = false, bool TransposeB = false>
void wgmma(float* d, u64 a, u64 b, bool accumulate = true) {
  static_assert(Columns % 8 == 0 && Columns >= 8 && Columns <= 256);
  static_assert(sizeof(T) == 2 || !(TransposeA || TransposeB));
  static constexpr emulator::WgmmaShape kShape{detail::element_of(T{}), Columns, TransposeA, TransposeB};
  emulator::wgmma(kShape, d, a, b, accumulate);
}

}  // namespace haloconv::kernels::ptx
