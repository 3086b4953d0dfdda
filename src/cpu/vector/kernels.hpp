#pragma once

// The boundary of the code that is compiled once for each vector set. It holds plain data only: an inline function
// seen from both sides could be linked from its AVX-512 copy and then run on a processor without AVX-512.

#include <cstdint>

namespace haloconv::cpu::vector {

using Index = std::int64_t;

// Element offsets into the operand `a` and into one other.
struct Offsets {
  Index a, other;
};

// A matrix product whose operands are found through tables. For each row and each column j,
//   c[row.other + j * c_column] = keep * (itself) + bias[j]
//                                 + alpha * sum over steps of a[row.a + step.a] * b[step.other + j * b_column]
// where each c is a vector. With keep 0, c is not read. The bias may be null, and is spaced like b.
struct Product {
  const void *a, *b, *bias;
  void* c;
  const Offsets *rows, *steps;
  Index row_count, step_count;
  Index b_column;  // Only read by kVectorTimesVector. In the other forms, columns are adjacent.
  Index c_column;
  double alpha, keep;
};

// What a and b are. A scalar is spread over the lanes.
enum Form { kScalarTimesVector, kVectorTimesVector, kVectorTimesScalar, kForms };

inline constexpr int kMostColumns = 4;

struct Multiplier {
  int rows;  // Held in registers at once.
  void (*run)(const Product&);
};

// All in one type: float or double.
struct Arithmetic {
  int lanes;
  int most_columns;
  Multiplier multipliers[kForms][kMostColumns];  // By columns - 1.
  // to = to_scale * to + from_scale * from, for a whole number of vectors.
  void (*blend)(void* to, double to_scale, const void* from, double from_scale, Index count);
  // Runs multiply-adds on registers, and returns how many floating-point operations they were.
  double (*burn)(Index rounds);
};

// One loop of a copy between a user's tensor and a staged block; strides count elements.
struct Loop {
  Index count, user, staged;
};

// Copies the three loops, innermost first. It is vectorised if the first has unit strides, or if the first is
// contiguous for the user and the second in the block. Some elements may be written twice.
using Copy = void (*)(const Loop* loops, const void* from, void* to);

// Staged blocks hold double for f64, and float for the other types.
struct Copier {
  Copy load, store;
};

struct Copiers {
  Copier f16, bf16, f32, f64;
};

extern const Arithmetic kPortableFloat, kPortableDouble, kAvx2Float, kAvx2Double, kAvx512Float, kAvx512Double;
extern const Copiers kPortableCopiers, kAvx2Copiers;

}  // namespace haloconv::cpu::vector
