#pragma once

#include "common/divisor.h"

// The end of split-K. The scratch holds partial sums, one dense array behind the other. An element's index in such an
// array is a mixed-radix number, whose digits say where in the output it belongs.
namespace haloconv::kernels::reduction {

constexpr int kThreads = 256, kMostDigits = 12;
// A weight gradient's partial sums come in lines of so many input channels.
constexpr int kLine = 16;
// Vectors that a thread adds, where it takes whole lines.
constexpr int kLineTurns = 4;

// A digit moves an element in the output. Where tiles overhang, it also counts toward a row, a column or a tap of the
// output, and an element past the last of any is dropped. The row picks the bias.
struct Digit {
  Divisor radix;
  int row_step, column_step, tap_step;
  i64 stride;
};

// Where the elements of one vector go.
struct alignas(16) Target {
  i64 offset;
  int row, count;
};

struct Params {
  int count, partials;  // The elements of one array, and the arrays.
  int first;            // The number of the first element, if the output is made in several launches.
  int vector;           // Elements that a thread adds at once: 4 or 1.
  Divisor block_vectors;
  int teams;  // Of threads, which take the arrays in turn.
  Divisor
      taps;  // Above 1, a block turns [taps][kLine] into [kLine][taps] on its way, so that its stores fall together.
  int whole_lines;  // Whether it then stores each line as one run of vectors.
  int stores_vectors;
  int digit_count;
  Digit digits[kMostDigits];  // The fastest first.
  i64 origin, element_stride;
  int rows, columns, row_taps;
  // Columns wrap after so many, as the channels of a stem do from one tap to the next.
  Divisor wrap;
  i64 column_stride, wrap_stride;
  float slope;
};

}  // namespace haloconv::kernels::reduction
