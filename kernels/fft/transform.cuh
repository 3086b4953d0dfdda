#pragma once

#include "fft/complex.cuh"
#include "fft/params.h"

namespace haloconv::kernels::fft {

using Points = Complex[kRadix];

// One level of a tile's FFT, by one block. Each stage works in registers on up to four bits of the index, whichever
// axes they belong to. The forward transform decimates in frequency and the inverse in time, so nothing is ever
// reordered.
template <Level L>
struct Fft {
  static constexpr int kLastStage = L.stages() - 1;

  // In a stage, a thread's points differ in the bits from this one up.
  HALOCONV_DEVICE static constexpr int low_bit(int stage) {
    return greater(L.block_bits - (stage + 1) * kRadixBits, L.idle_bits);
  }

  // The index in the tile of a thread's j-th point is the sum of these two.
  HALOCONV_DEVICE static u32 first_index(int stage, u32 chunk) {
    constexpr Level level = L;
    return level.index(first_point(stage), chunk);
  }
  HALOCONV_DEVICE static constexpr u32 index_step(int stage, u32 j) {
    constexpr Level level = L;
    return level.index(j << low_bit(stage), 0);
  }

  // From the arrangement of the first stage to that of the last.
  template <int Stage = 0>
  HALOCONV_DEVICE static void forward(Points& points, u32 chunk) {
    butterflies<Stage, false>(points);
    twiddle<Stage, false>(points, chunk);
    if constexpr (Stage < kLastStage) {
      exchange<Stage, Stage + 1>(points);
      forward<Stage + 1>(points, chunk);
    }
  }

  // And back, without scaling.
  template <int Stage = kLastStage>
  HALOCONV_DEVICE static void inverse(Points& points, u32 chunk) {
    twiddle<Stage, true>(points, chunk);
    butterflies<Stage, true>(points);
    if constexpr (Stage > 0) {
      exchange<Stage, Stage - 1>(points);
      inverse<Stage - 1>(points, chunk);
    }
  }

 private:
  // The bits of the tile's index that a stage transforms along.
  struct Field {
    int first, count;
  };

  HALOCONV_DEVICE static constexpr Field field_of(int stage) {
    constexpr Level level = L;
    return {low_bit(stage) + (L.idle_bits > 0 ? level.chunk_bits() : 0),
            L.block_bits - stage * kRadixBits - low_bit(stage)};
  }

  HALOCONV_DEVICE static u32 first_point(int stage) {
    const u32 thread = ptx::here(ptx::thread_index()), low = thread & ((1 << low_bit(stage)) - 1);
    return (thread - low) * kRadix + low;
  }

  // A thread writes where it last read, so one barrier is enough.
  template <int From, int To>
  HALOCONV_DEVICE static void exchange(Points& points) {
    const auto bytes = [](u32 point) { return (point + point / kRadix) * u32(sizeof(Complex)); };
    const u32 to = ptx::shared_base() + bytes(first_point(From)), from = ptx::shared_base() + bytes(first_point(To));
#pragma unroll
    for (int j = 0; j < kRadix; ++j) ptx::store_shared(to + bytes(j << low_bit(From)), points[j]);
    ptx::sync_block();
#pragma unroll
    for (int j = 0; j < kRadix; ++j) points[j] = ptx::load_shared<Complex>(from + bytes(j << low_bit(To)));
  }

  template <int Stage, bool Inverse>
  HALOCONV_DEVICE static void butterflies(Points& points) {
    constexpr Level level = L;
    constexpr Field field = field_of(Stage);
#pragma unroll
    for (int step = 0; step < field.count; ++step) {
      const int bit = Inverse ? step : field.count - 1 - step, half = 1 << bit;
      const int floor = greater(level.first_bit(level.axis_of(field.first + bit)) - field.first, 0);
#pragma unroll
      for (int j = 0; j < kRadix; ++j) {
        if ((j & half) != 0) continue;
        const Angle angle = angle_of((j & (half - 1)) >> floor, bit - floor + 1);
        const Complex a = points[j], b = Inverse ? turned(points[j + half], angle) : points[j + half];
        points[j] = a + b;
        points[j + half] = Inverse ? a - b : turned(a - b, -angle);
      }
    }
  }

  // Only the field's lowest axis can have bits below it, which are left to later stages.
  template <int Stage, bool Inverse>
  HALOCONV_DEVICE static void twiddle(Points& points, u32 chunk) {
    constexpr Level level = L;
    constexpr Field field = field_of(Stage);
    constexpr int kAxis = level.axis_of(field.first), kBelow = field.first - level.first_bit(kAxis);
    constexpr int kBits = lesser(field.count, level.bits[kAxis] - kBelow);
    if constexpr (kBelow > 0) {
      const u32 position = level.coordinate(first_index(Stage, chunk), kAxis) & ((1 << kBelow) - 1);
      const Angle angle = angle_of(Inverse ? position : -position, kBelow + kBits);
      // Powers of two roots, since a power's error grows with its exponent.
      const Complex one = unit_root(angle), four = unit_root(4 * angle);
      const Complex ones[] = {one, one * one, one * one * one}, fours[] = {four, four * four, four * four * four};
#pragma unroll
      for (int j = 0; j < kRadix; ++j) {
        const int frequency = ((j & 1) << 3 | (j & 2) << 1 | (j & 4) >> 1 | j >> 3) >> (kRadixBits - kBits);
        if (frequency % 4 != 0) points[j] = points[j] * ones[frequency % 4 - 1];
        if (frequency / 4 != 0) points[j] = points[j] * fours[frequency / 4 - 1];
      }
    }
  }
};

}  // namespace haloconv::kernels::fft
