#pragma once

#include "ptx/threads.cuh"

// Matrix instructions of one warp. Fragments are laid out as the PTX ISA describes.
namespace haloconv::kernels::ptx {

// sm_75: four 8x8 matrices of 16-bit values. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool Transposed>
HALOCONV_DEVICE Words4 load_matrices(u32 row) {
  Words4 m;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3])
                 : "r"(row)
                 : "memory");
  }
  return m;
}

// sm_90: the reverse.
template <bool Transposed>
HALOCONV_DEVICE void store_matrices(u32 row, const Words4& m) {
  if constexpr (Transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(m.at[0]),
                 "r"(m.at[1]), "r"(m.at[2]), "r"(m.at[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(m.at[0]), "r"(m.at[1]),
                 "r"(m.at[2]), "r"(m.at[3])
                 : "memory");
  }
}

// sm_75: transposes one 8x8 matrix held in registers.
HALOCONV_DEVICE u32 transpose_matrix(u32 fragment) {
  u32 result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(fragment));
  return result;
}

#define HALOCONV_MMA(shape_and_types)                                                                       \
  asm volatile("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                             \
               : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))

// d (16x8) += a (16 rows of 32 bytes) * b. f16 from sm_75; bf16 and tf32 from sm_80.
HALOCONV_DEVICE void mma(float (&d)[4], const Words4& a, u32 b0, u32 b1, f16) {
#if HALOCONV_ARCH >= 80
  HALOCONV_MMA("m16n8k16.row.col.f32.f16.f16.f32");
#else
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(a.at[2 * half]), "r"(a.at[2 * half + 1]), "r"(half ? b1 : b0));
  }
#endif
}
HALOCONV_DEVICE void mma(float (&d)[4], const Words4& a, u32 b0, u32 b1, bf16) {
  HALOCONV_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
}
HALOCONV_DEVICE void mma(float (&d)[4], const Words4& a, u32 b0, u32 b1, tf32) {
  HALOCONV_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}
// sm_89. It keeps fewer bits of the sums than f32 has.
HALOCONV_DEVICE void mma(float (&d)[4], const Words4& a, u32 b0, u32 b1, e4m3) {
  HALOCONV_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32");
}

#undef HALOCONV_MMA

}  // namespace haloconv::kernels::ptx
