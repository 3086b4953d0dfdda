#pragma once

#include "ptx/wgmma.cuh"

namespace haloconv::kernels::ptx {

template <class T, int Columns, bool Accumulates = true>
void wgmma_from_registers(float* d, const Words4& a, u64 b) {
  static_assert(Columns % 8 == 0 && Columns >= 8 && Columns <= 256);
  static_assert(Accumulates || kSame<T, tf32>);
  static constexpr emulator::WgmmaShape kShape{detail::element_of(T{}), Columns, false, false};
  emulator::wgmma_from_registers(kShape, d, a.at, b, Accumulates);
}

inline u32 round_to_even_tf32(float value) {
  const u32 bits = bits_of(value);
  return (value != value ? 0x7fffffff : bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffU;
}

}  // namespace haloconv::kernels::ptx
