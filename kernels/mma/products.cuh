#pragma once

#include "common/entry.cuh"
#include "ptx/mma.cuh"

namespace haloconv::kernels::mma {

// A square of 16 by 16 sums: two products, of eight columns each.
template <class T>
HALOCONV_DEVICE void multiply_square(float (&left)[4], float (&right)[4], const Words4& rows, const Words4& columns) {
  ptx::mma(left, rows, columns.at[0], columns.at[1], T{});
  ptx::mma(right, rows, columns.at[2], columns.at[3], T{});
}

// Adds the steps of one stage to a warp's Rows by Columns squares. The reader gives the fragments of a step,
// row(i, step) and column(j, step), for a run of kRun steps, and moves to the next run with next(). Each fragment is
// read again as soon as its last product has started, which hides latency with no second set of registers.
template <class T, int Rows, int Columns, class Reader>
class Products {
 public:
  HALOCONV_DEVICE Products(float (&sums)[Rows][2 * Columns][4], const Reader& reader) : sums_(sums), reader_(reader) {}

  HALOCONV_DEVICE void add(int runs) {
    reader_.next();
#pragma unroll
    for (int j = 0; j < Columns; ++j) columns_[j] = reader_.column(j, 0);
#pragma unroll
    for (int i = 0; i < Rows; ++i) rows_[i] = reader_.row(i, 0);
#pragma unroll kUnroll
    for (; runs > 1; --runs) multiply_run<true>();
    multiply_run<false>();
  }

 private:
  static constexpr int kRun = Reader::kRun, kUnroll = Reader::kUnroll;

  template <bool Continues>
  HALOCONV_DEVICE void multiply_run() {
#pragma unroll
    for (int step = 1; step < kRun; ++step) multiply<true>(step);
    if (Continues) reader_.next();
    multiply<Continues>(0);
  }
  template <bool ReadsNext>
  HALOCONV_DEVICE void multiply(int next_step) {
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        multiply_square<T>(sums_[i][2 * j], sums_[i][2 * j + 1], rows_[i], columns_[j]);
        if (ReadsNext && j == Columns - 1) rows_[i] = reader_.row(i, next_step);
      }
      if (ReadsNext) columns_[j] = reader_.column(j, next_step);
    }
  }

  float (&sums_)[Rows][2 * Columns][4];
  Reader reader_;
  Words4 rows_[Rows], columns_[Columns];
};

}  // namespace haloconv::kernels::mma
