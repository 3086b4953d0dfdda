#pragma once

#include "ptx/wgmma.cuh"

// sm_90a: matrix products of a warpgroup, with the left operand in registers.
namespace haloconv::kernels::ptx {

#define HALOCONV_WGMMA(N, shape_and_types, a0, a1, a2, a3, b_at, adds, major)                                        \
  asm volatile("{.reg .pred add; setp.ne.b32 add, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #N shape_and_types \
               " {" HALOCONV_NAMES_##N "}, {%" #a0 ",%" #a1 ",%" #a2 ",%" #a3 "}, %" #b_at ", add, 1, 1" major ";}"  \
               : HALOCONV_SUMS_##N                                                                                   \
               : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b))

#define HALOCONV_WIDTH(N, a0, a1, a2, a3, b_at)                                 \
  if constexpr (Columns == N) {                                                 \
    if constexpr (kSame<T, f16>) {                                              \
      HALOCONV_WGMMA(N, "k16.f32.f16.f16", a0, a1, a2, a3, b_at, "1", ", 0");   \
    } else if constexpr (kSame<T, bf16>) {                                      \
      HALOCONV_WGMMA(N, "k16.f32.bf16.bf16", a0, a1, a2, a3, b_at, "1", ", 0"); \
    } else if constexpr (Accumulates) {                                         \
      HALOCONV_WGMMA(N, "k8.f32.tf32.tf32", a0, a1, a2, a3, b_at, "1", "");     \
    } else {                                                                    \
      HALOCONV_WGMMA(N, "k8.f32.tf32.tf32", a0, a1, a2, a3, b_at, "0", "");     \
    }                                                                           \
  }

// As wgmma, but each warp brings its 16 rows of a as it would to mma. b is K-major.
template <class T, int Columns, bool Accumulates = true>
HALOCONV_DEVICE void wgmma_from_registers(float* d, const Words4& a, u64 b) {
  static_assert(Columns % 8 == 0 && Columns >= 8 && Columns <= 256);
  static_assert(Accumulates || kSame<T, tf32>);
  HALOCONV_EACH_WIDTH(HALOCONV_WIDTH)
}

#undef HALOCONV_WIDTH
#undef HALOCONV_WGMMA

// To nearest, ties to even. One instruction, where round_to_tf32 takes several.
HALOCONV_DEVICE u32 round_to_even_tf32(float value) {
  u32 result;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(result) : "f"(value));
  return result;
}

}  // namespace haloconv::kernels::ptx
