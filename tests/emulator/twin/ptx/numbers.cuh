#pragma once

#include "ptx/threads.cuh"

namespace haloconv::kernels::ptx {

inline u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }
inline float float_of(u32 bits) { return __builtin_bit_cast(float, bits); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float exp(float x) { return __builtin_expf(x); }
inline float reciprocal(float x) { return 1 / x; }
inline double exp(double x) { return __builtin_exp(x); }
inline double reciprocal(double x) { return 1 / x; }
inline float rsqrt(float x) { return 1 / __builtin_sqrtf(x); }
inline double rsqrt(double x) { return 1 / __builtin_sqrt(x); }
inline float erf(float x) { return __builtin_erff(x); }
inline double erf(double x) { return __builtin_erf(x); }
inline u32 multiply_high(u32 a, u32 b) { return u32(u64(a) * b >> 32); }
inline u32 permute_bytes(u32 low, u32 high, u32 selector) {
  const u64 bytes = u64(high) << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; ++i) result |= u32(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline float widen(f16 value) { return emulator::widen_f16(value.bits); }
inline float widen(bf16 value) { return float_of(u32(value.bits) << 16); }
inline float widen(tf32 value) { return value.value; }
inline float widen(f32 value) { return value; }
inline double widen(f64 value) { return value; }

inline f16 narrow(float value, f16) { return {emulator::narrow_to(emulator::Element::f16, value)}; }
inline bf16 narrow(float value, bf16) { return {emulator::narrow_to(emulator::Element::bf16, value)}; }
inline e4m3 narrow(float value, e4m3) { return {u8(emulator::narrow_to(emulator::Element::e4m3, value))}; }
inline tf32 narrow(float value, tf32) { return {value}; }
inline f32 narrow(float value, f32) { return value; }
inline f64 narrow(double value, f64) { return value; }

inline u32 narrow_pair(float low, float high, f16) {
  return narrow(low, f16{}).bits | u32(narrow(high, f16{}).bits) << 16;
}
inline u32 narrow_pair(float low, float high, bf16) {
  return narrow(low, bf16{}).bits | u32(narrow(high, bf16{}).bits) << 16;
}

inline u16 narrow_pair(float low, float high, e4m3) {
  return narrow(low, e4m3{}).bits | narrow(high, e4m3{}).bits << 8;
}

// It rounds to f32 first, which changes nothing where a factor is 1 or -1.
template <class T>
u32 fma_pairs(u32 a, u32 b, u32 c, T) {
  const auto half = [&](int shift) {
    return fma(widen(T{u16(a >> shift)}), widen(T{u16(b >> shift)}), widen(T{u16(c >> shift)}));
  };
  return narrow_pair(half(0), half(16), T{});
}

using emulator::round_to_tf32;

namespace detail {
constexpr emulator::Element element_of(f16) { return emulator::Element::f16; }
constexpr emulator::Element element_of(bf16) { return emulator::Element::bf16; }
constexpr emulator::Element element_of(tf32) { return emulator::Element::tf32; }
constexpr emulator::Element element_of(e4m3) { return emulator::Element::e4m3; }
}  // namespace detail

}  // namespace haloconv::kernels::ptx
