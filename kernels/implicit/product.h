#pragma once

#include "common/divisor.h"

// Implicit GEMM. Every pass is a product of two gathered matrices: image[row][term] and other[column][term]. Rows,
// columns and terms are mixed-radix numbers, and an element's offset is the sum of what the digits of its two numbers
// contribute.
//
// Padding is found the same way. For each side of each padded axis a word has a field, topped by a guard bit. A pixel
// puts there how many of its taps overhang that side, and a tap how near it is to that end of the filter; the tap falls
// outside exactly if the sum reaches the guard bit. So one addition and one test check all three axes. Where columns
// count the phases of a stride, the output has such fields too.
namespace haloconv::kernels::implicit {

constexpr u32 kPastLastTerm = 1u << 31, kPastLastColumn = 1u << 31,
              kPastLastRow = 1u << 30;  // Guard bits of their own.
constexpr int kFieldBits = 30;

// With v = digit * step, the fields are (low - v) / unit and (high + v) / unit, clamped to [0, guard].
struct Fields {
  int step, low, high;
  Divisor unit;
  int guard, low_shift, high_shift;
};

struct Digit {
  Divisor radix;
  i64 strides[2];  // Rows: image and output. Columns: other and output. Terms: image and other.
  Fields fields[2];
};

struct Numbers {
  int count;
  Digit digits[4];  // The fastest first.
};

struct Matrix {
  i64 origin, group_stride;
  int terms_adjacent;  // Whether adjacent threads should load adjacent terms.
};

struct Product {
  Numbers rows, columns, terms;
  Matrix image, other, output;
  u32 guards, output_guards;
  Divisor channel_step, channels;  // Find the digit of a column that is its channel.
  Divisor column_tiles, row_tiles, groups;
  int split_terms;
  i64 partial_elements;  // If not 0, `output` describes one array of partial sums for reduction::SumPartials.
  float slope;
};

}  // namespace haloconv::kernels::implicit
