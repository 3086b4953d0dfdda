#pragma once

#include "gemm_wgmma/params.h"
#include "ptx/wgmma_registers.cuh"

namespace haloconv::kernels::gemm_wgmma {

template <class T>
constexpr int kParts = kSame<T, f32> ? 2 : 1;

// An f32 number is high + low / kLowScale. The scale keeps the low bits of small numbers within tf32's range, and is
// the largest with which a low part never exceeds its number.
constexpr float kLowScale = 0x1p11f;

// One loaded word as an operand, in each of its parts.
template <class T>
HALOCONV_DEVICE Vector<u32, kParts<T>> operand_words(u32 word) {
  if constexpr (sizeof(T) == 2) {
    return {word};
  } else if constexpr (kSame<T, tf32>) {
    return {ptx::round_to_even_tf32(ptx::float_of(word))};
  } else {
    // Inf and NaN go in the low part, where they meet only the other number's high part, which has the right sign.
    // Their own high part is 1. Numbers that would round up to Inf are truncated.
    constexpr u32 kTruncates = 0xffffe000, kLeavesOne = 0xbf800000;
    const float value = ptx::float_of(word), size = ptx::float_of(word & 0x7fffffff);
    const u32 large = word & (size <= 0x1.fffffep127f ? kTruncates : kLeavesOne);
    const u32 high = size < 0x1.ffcp127f ? ptx::round_to_even_tf32(value) : large;
    return {high, ptx::bits_of((value - ptx::float_of(high)) * kLowScale)};
  }
}

template <class Pointer>
HALOCONV_DEVICE Pointer panels_of(const Operands& operands, const Panels& panels, int tile) {
  return static_cast<Pointer>(panels.in_scratch ? operands.scratch : operands.packed_filter) + panels.offset +
         tile * panels.tile_bytes;
}

}  // namespace haloconv::kernels::gemm_wgmma
