#pragma once

#include "ptx/numbers.cuh"

namespace haloconv::kernels::ptx {

template <bool Transposed>
Words4 load_matrices(u32 row) {
  Words4 m;
  emulator::load_matrices(row, Transposed, m.at);
  return m;
}

template <bool Transposed>
void store_matrices(u32 row, const Words4& m) {
  emulator::store_matrices(row, Transposed, m.at);
}

using emulator::transpose_matrix;

template <class T>
void mma(float (&d)[4], const Words4& a, u32 b0, u32 b1, T type) {
  emulator::mma(detail::element_of(type), d, a.at, b0, b1);
}

}  // namespace haloconv::kernels::ptx
