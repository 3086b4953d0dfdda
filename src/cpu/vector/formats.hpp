#pragma once

// How each stored type widens to the type that it is summed in, and narrows back (to nearest even).

#if defined(__F16C__)
#include <immintrin.h>
#endif

#include "cpu/vector/lanes.hpp"

namespace haloconv::cpu::vector {
namespace {

template <class T>
struct Plain {
  using Stored = T;
  using Staged = T;
  template <int kLanes>
  static Vector<T, kLanes> load(const T* from) {
    return read<Vector<T, kLanes>>(from);
  }
  template <int kLanes>
  static void store(T* to, Vector<T, kLanes> values) {
    write(to, values);
  }
};

// Converts at the full width whatever the number of lanes moved: compilers handle that best.
template <class Codec, int kWidth>
struct SixteenBits {
  using Stored = std::uint16_t;
  using Staged = float;
  template <int kLanes>
  static Vector<float, kLanes> load(const Stored* from) {
    Vector<Stored, kWidth> bits{};
    __builtin_memcpy(&bits, from, kLanes * sizeof(Stored));
    const Vector<float, kWidth> values = Codec::widen(bits);
    return read<Vector<float, kLanes>>(&values);
  }
  template <int kLanes>
  static void store(Stored* to, Vector<float, kLanes> values) {
    Vector<float, kWidth> all{};
    write(&all, values);
    const Vector<Stored, kWidth> bits = Codec::narrow(all);
    __builtin_memcpy(to, &bits, kLanes * sizeof(Stored));
  }
};

template <int kWidth>
struct Bf16Codec {
  using Floats = Vector<float, kWidth>;
  using Words = Vector<std::uint32_t, kWidth>;
  using Halves = Vector<std::uint16_t, kWidth>;

  static Floats widen(Halves bits) { return (Floats)(__builtin_convertvector(bits, Words) << 16); }
  static Halves narrow(Floats values) {
    const auto bits = (Words)values;
    const Words rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    const Words quiet_nan = bits >> 16 | 0x40;
    return __builtin_convertvector((bits & 0x7fffffff) > 0x7f800000 ? quiet_nan : rounded, Halves);
  }
};

template <int kWidth>
struct F16Codec {
  using Floats = Vector<float, kWidth>;
  using Words = Vector<std::uint32_t, kWidth>;
  using Halves = Vector<std::uint16_t, kWidth>;
  static constexpr std::uint32_t kRebias = (127 - 15) << 23;
  static constexpr std::uint32_t kBitsOfOneHalf = 0x3f000000;  // The last place of 0.5f is worth f16's least subnormal.

  static Floats widen(Halves halves) {
    const Words bits = __builtin_convertvector(halves, Words);
    const Words magnitude = bits & 0x7fff;
    const Words normal = (magnitude << 13) + kRebias;
    const auto subnormal = (Words)((Floats)(magnitude | kBitsOfOneHalf) - 0.5F);
    const Words wide = magnitude < 0x400 ? subnormal : magnitude < 0x7c00 ? normal : normal + kRebias;
    return (Floats)(wide | (bits & 0x8000) << 16);
  }
  static Halves narrow(Floats values) {
    const Words magnitude = (Words)values & 0x7fffffff;
    const Words normal = (magnitude - kRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const Words subnormal = (Words)((Floats)magnitude + 0.5F) - kBitsOfOneHalf;
    const Words special = magnitude > 0x7f800000 ? Words{} + 0x7e00 : Words{} + 0x7c00;
    const Words bits = magnitude < 0x38800000 ? subnormal : magnitude < 0x47800000 ? normal : special;
    return __builtin_convertvector(bits | ((Words)values >> 16 & 0x8000), Halves);
  }
};

#if defined(__F16C__)
template <>
struct F16Codec<8> {
  static Vector<float, 8> widen(Vector<std::uint16_t, 8> halves) { return _mm256_cvtph_ps((__m128i)halves); }
  static Vector<std::uint16_t, 8> narrow(Vector<float, 8> values) {
    return (Vector<std::uint16_t, 8>)_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
  }
};
#endif

}  // namespace
}  // namespace haloconv::cpu::vector
