#pragma once

#include "common/divisor.cuh"
#include "fusion/params.h"

// What assembling and folding share. Spec:
//   T                                     the element type
//   kWide                                 whether tiles and coordinates need 64 bits
//   kLanes                                the threads that share a pixel
//   kRagged                               whether a vector may hold channels that are not the part's
//   kPartVectors, kAssembledVectors       whether that tensor's vectors are single accesses
//   kPartByPixel, kAssembledByPixel       whether its pixels, and not its channels, are adjacent
namespace haloconv::kernels::fusion {

template <class Spec>
using Int = If<Spec::kWide != 0, i64, int>;

HALOCONV_DEVICE int take_digit(int& number, const Radix& radix) { return kernels::take_digit(number, radix.narrow); }
HALOCONV_DEVICE i64 take_digit(i64& number, const Radix& radix) { return kernels::take_digit(number, radix.wide); }

template <class Spec>
struct Tile {
  Int<Spec> channel_tile, pixel_tile, sample;

  HALOCONV_DEVICE Tile(const MoveParams& p, Int<Spec> number)
      : channel_tile(take_digit(number, p.channel_tiles)),
        pixel_tile(take_digit(number, p.pixel_tiles)),
        sample(number) {}
};

// Only a wide grid can be smaller than its work.
template <class Spec, class Visit>
HALOCONV_DEVICE void for_each_tile(const MoveParams& p, const Visit& visit) {
  if constexpr (Spec::kWide) {
    for (i64 number = ptx::block_index(); number < p.tiles; number += ptx::block_count()) {
      visit(Tile<Spec>(p, number));
      ptx::sync_block();
    }
  } else {
    visit(Tile<Spec>(p, ptx::block_index()));
  }
}

template <class Number>
HALOCONV_DEVICE void locate(const MoveParams& p, Number pixel, Number (&at)[3]) {
  at[2] = Number(p.origin[2]) + take_digit(pixel, p.width);
  at[1] = Number(p.origin[1]) + take_digit(pixel, p.height);
  at[0] = Number(p.origin[0]) + pixel;
}

// A thread's place in a tile. Adjacent threads take whatever is adjacent in memory.
template <int Lanes, int ByPixel>
struct Seat {
  static constexpr int kPixels = kBlockThreads / Lanes;
  int lane = ByPixel ? u32(ptx::thread_index()) / kPixels : u32(ptx::thread_index()) % Lanes;
  int pixel = ByPixel ? u32(ptx::thread_index()) % kPixels : u32(ptx::thread_index()) / Lanes;
};

// One vector's worth of a part's channels. Vectors are aligned as the assembled tensor's channels are.
template <class Spec>
struct Channels {
  using T = typename Spec::T;
  static constexpr int kCount = kVectorBytes / sizeof(T);
  using Values = Vector<T, kCount>;

  Int<Spec> first, end;  // Among the part's.

  HALOCONV_DEVICE Channels(const MoveParams& p, Int<Spec> vector)
      : first(vector * kCount - (Spec::kRagged ? int(p.first_channel & (kCount - 1)) : 0)),
        end(Int<Spec>(p.channels)) {}

  HALOCONV_DEVICE bool has(int j) const { return within(first + (Spec::kRagged ? j : 0), end); }
  HALOCONV_DEVICE bool is_whole() const { return has(0) && has(kCount - 1); }

  // `pixel` points to the part's first channel there. What is not wanted, or not the part's, reads as zero.
  template <int Vectors>
  HALOCONV_DEVICE Values load(bool wanted, const T* pixel, i64 stride) const {
    if (Vectors && (!Spec::kRagged || is_whole())) {
      return ptx::bit_cast<Values>(ptx::load_input_if<kVectorBytes>(wanted && has(0), pixel + first));
    }
    Values values;
    pixel += first * stride;
#pragma unroll
    for (int j = 0; j < kCount; ++j, pixel += stride) {
      const auto words = ptx::load_input_if<sizeof(T)>(wanted && has(j), pixel);
      if constexpr (sizeof(T) <= 2) {
        values.at[j] = T{decltype(T::bits)(words.at[0])};
      } else {
        values.at[j] = ptx::bit_cast<T>(words);
      }
    }
    return values;
  }

  template <int Vectors>
  HALOCONV_DEVICE void store(T* pixel, i64 stride, const Values& values) const {
    if (Vectors && is_whole()) return ptx::store_global(pixel + first, values);
    if (Vectors && !Spec::kRagged) return;
    pixel += first * stride;
#pragma unroll
    for (int j = 0; j < kCount; ++j, pixel += stride) {
      if (has(j)) ptx::store_global(pixel, values.at[j]);
    }
  }
};

}  // namespace haloconv::kernels::fusion
