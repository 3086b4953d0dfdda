#pragma once

#include "common/divisor.cuh"
#include "general/params.h"

namespace haloconv::kernels::general {

struct Element {
  i64 at[5];  // By axis.
  i64 offset;
};

HALOCONV_DEVICE Element locate(i64 number, const Numbering& numbering) {
  Element element{};
#pragma unroll
  for (int digit = 0; digit < 5; ++digit) {
    const i64 position = numbering.sizes[digit] > 1 ? take_digit(number, numbering.sizes[digit]) : 0;
    element.offset += position * numbering.strides[digit];
#pragma unroll
    for (int axis = 0; axis < 5; ++axis) element.at[axis] += numbering.axes[digit] == axis ? position : 0;
  }
  return element;
}

struct Range {
  i64 first, count;
};

// The i in [0, limit) for which 0 <= origin + i * step < size.
HALOCONV_DEVICE Range inside(i64 origin, i64 step, i64 limit, i64 size) {
  if (origin >= size) return {0, 0};
  const u64 first = origin < 0 ? u64(-(origin + 1)) / u64(step) + 1 : 0;
  const u64 end = lesser(u64(limit), (u64(size - 1) - u64(origin)) / u64(step) + 1);
  return first < end ? Range{i64(first), i64(end - first)} : Range{0, 0};
}

// A step that is never taken may be too large to represent, so products of steps and strides wrap.
HALOCONV_DEVICE i64 wrapping_product(i64 a, i64 b) { return i64(u64(a) * u64(b)); }

}  // namespace haloconv::kernels::general
