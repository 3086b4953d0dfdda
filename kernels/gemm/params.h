#pragma once

#include "common/divisor.h"

// Every pass is a product of two gathered matrices: image[row][term] and other[column][term]. Rows, columns and terms
// are mixed-radix numbers, and an element's offset is the sum of what the digits of its two numbers contribute.
//
// Padding is found the same way. For each side of each padded axis a word has a field, topped by a guard bit. A pixel
// puts there how far its filter overhangs that side, and a tap how near it is to that end of the filter; the tap falls
// outside exactly if the sum reaches the guard bit. So one addition and one test check all three axes.
namespace haloconv::kernels::gemm {

constexpr int kTermsAtOnce = 8;
constexpr u32 kPastLastTerm = 1u << 31;  // A guard bit of its own.

struct Digit {
  Divisor radix;
  i64 strides[2];  // Rows: image and output. Columns: other and output. Terms: image and other.
  // With v = digit * step, the fields are (low - v) and (high + v), clamped to [0, guard].
  int step, low, high, guard, low_shift, high_shift;
};

struct Numbers {
  int count;
  Digit digits[4];  // The fastest first.
};

struct Matrix {
  i64 origin, group_stride;
  int terms_adjacent;  // Whether adjacent threads should load adjacent terms.
};

struct Params {
  Numbers rows, columns, terms;
  Matrix image, other, output;
  u32 guards;
  Divisor column_tiles, row_tiles, groups;
  Divisor channel_step, channels;  // Find the digit of a column that is its channel.
  int split_terms;
  i64 partial_elements;  // If not 0, `output` describes a partial for general::SumPartials.
};

}  // namespace haloconv::kernels::gemm
