#pragma once

#include "common/entry.cuh"
#include "ptx/wgmma_operands.cuh"

// sm_90a: matrix products of a warpgroup, with both operands in shared memory.
namespace haloconv::kernels::ptx {

// Comes before a batch of products whose accumulators other instructions have touched.
HALOCONV_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
HALOCONV_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
HALOCONV_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Stops the compiler from moving other uses of the accumulators across a fence or a wait.
template <int Count>
HALOCONV_DEVICE void pin(float (&sums)[Count]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

#define HALOCONV_WGMMA(N, shape_and_types, a_at, b_at, add_at, majors)                        \
  asm volatile("{.reg .pred add; setp.ne.b32 add, %" #add_at                                  \
               ", 0;"                                                                         \
               "wgmma.mma_async.sync.aligned.m64n" #N shape_and_types " {" HALOCONV_NAMES_##N \
               "}, %" #a_at ", %" #b_at ", add, 1, 1" majors ";}"                             \
               : HALOCONV_SUMS_##N                                                            \
               : "l"(a), "l"(b), "r"(int(accumulate)), "n"(int(TransposeA)), "n"(int(TransposeB)))

#define HALOCONV_WIDTH(N, a_at, b_at, add_at, major_a, major_b)                                  \
  if constexpr (Columns == N) {                                                                  \
    if constexpr (kSame<T, f16>) {                                                               \
      HALOCONV_WGMMA(N, "k16.f32.f16.f16", a_at, b_at, add_at, ", %" #major_a ", %" #major_b);   \
    } else if constexpr (kSame<T, bf16>) {                                                       \
      HALOCONV_WGMMA(N, "k16.f32.bf16.bf16", a_at, b_at, add_at, ", %" #major_a ", %" #major_b); \
    } else if constexpr (kSame<T, e4m3>) {                                                       \
      HALOCONV_WGMMA(N, "k32.f32.e4m3.e4m3", a_at, b_at, add_at, "");                            \
    } else {                                                                                     \
      HALOCONV_WGMMA(N, "k8.f32.tf32.tf32", a_at, b_at, add_at, "");                             \
    }                                                                                            \
  }

// d (64 x Columns; Columns / 2 registers) = a * b, plus d if `accumulate`. The reduction is 32 bytes long.
// a and b are matrix descriptors. A transposed operand is MN-major, which only 16-bit types can be.
template <class T, int Columns, bool TransposeA = false, bool TransposeB = false>
HALOCONV_DEVICE void wgmma(float* d, u64 a, u64 b, bool accumulate = true) {
  static_assert(Columns % 8 == 0 && Columns >= 8 && Columns <= 256);
  static_assert(sizeof(T) == 2 || !(TransposeA || TransposeB));
  HALOCONV_EACH_WIDTH(HALOCONV_WIDTH)
}

#undef HALOCONV_WIDTH
#undef HALOCONV_WGMMA

}  // namespace haloconv::kernels::ptx
