#pragma once

#include "ptx/threads.cuh"

namespace haloconv::kernels::ptx {

HALOCONV_DEVICE u32 bits_of(float value) { return __float_as_uint(value); }
HALOCONV_DEVICE float float_of(u32 bits) { return __uint_as_float(bits); }
HALOCONV_DEVICE float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
HALOCONV_DEVICE double fma(double a, double b, double c) { return __fma_rn(a, b, c); }
// In f32 these two are the card's quick approximations, good to a few units in the last place.
HALOCONV_DEVICE float exp(float x) { return __expf(x); }
HALOCONV_DEVICE float reciprocal(float x) { return __fdividef(1.f, x); }
HALOCONV_DEVICE double exp(double x) { return ::exp(x); }
HALOCONV_DEVICE double reciprocal(double x) { return 1 / x; }
HALOCONV_DEVICE float rsqrt(float x) { return ::rsqrtf(x); }
HALOCONV_DEVICE double rsqrt(double x) { return ::rsqrt(x); }
HALOCONV_DEVICE float erf(float x) { return ::erff(x); }
HALOCONV_DEVICE double erf(double x) { return ::erf(x); }
HALOCONV_DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
// Each of the selector's low four nibbles picks a byte: 0 to 3 of `low`, 4 to 7 of `high`.
HALOCONV_DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

HALOCONV_DEVICE float widen(f16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}
HALOCONV_DEVICE float widen(bf16 value) { return float_of(u32(value.bits) << 16); }
HALOCONV_DEVICE float widen(tf32 value) { return value.value; }
HALOCONV_DEVICE float widen(f32 value) { return value; }
HALOCONV_DEVICE double widen(f64 value) { return value; }

// To a stored element, rounding to nearest even. The second argument only picks the type.
HALOCONV_DEVICE f16 narrow(float value, f16) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}
HALOCONV_DEVICE bf16 narrow(float value, bf16) {
  bf16 result;
#if HALOCONV_ARCH >= 80
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
  const u32 bits = bits_of(value);
  result.bits = value != value ? 0x7fff : u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
  return result;
}
HALOCONV_DEVICE tf32 narrow(float value, tf32) { return {value}; }
HALOCONV_DEVICE f32 narrow(float value, f32) { return value; }
HALOCONV_DEVICE f64 narrow(double value, f64) { return value; }

// Two 16-bit elements in one word.
HALOCONV_DEVICE u32 narrow_pair(float low, float high, f16) {
#if HALOCONV_ARCH >= 80
  u32 result;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
#else
  return narrow(low, f16{}).bits | u32(narrow(high, f16{}).bits) << 16;
#endif
}
HALOCONV_DEVICE u32 narrow_pair(float low, float high, bf16) {
#if HALOCONV_ARCH >= 80
  u32 result;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
#else
  return narrow(low, bf16{}).bits | u32(narrow(high, bf16{}).bits) << 16;
#endif
}

// sm_89: what is too large becomes 448, and a NaN stays one. Use both bytes, or pass 0 for the high one: ptxas 13.0 may
// drop a mask that would clear it.
HALOCONV_DEVICE u16 narrow_pair(float low, float high, e4m3) {
  u16 result;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(result) : "f"(high), "f"(low));
  return result;
}
HALOCONV_DEVICE e4m3 narrow(float value, e4m3) { return {u8(narrow_pair(value, 0, e4m3{}))}; }

// sm_80: a * b + c for both halves of the words, rounded once.
HALOCONV_DEVICE u32 fma_pairs(u32 a, u32 b, u32 c, f16) {
  u32 result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}
HALOCONV_DEVICE u32 fma_pairs(u32 a, u32 b, u32 c, bf16) {
  u32 result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// sm_80: to nearest, ties away from zero. Tensor cores truncate operands that were not rounded first.
HALOCONV_DEVICE u32 round_to_tf32(float value) {
  u32 result;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(result) : "f"(value));
  return result;
}

}  // namespace haloconv::kernels::ptx
