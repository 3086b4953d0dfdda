#pragma once

#include "common/entry.cuh"
#include "mma/params.h"
#include "ptx/mma.cuh"

namespace haloconv::kernels::mma {

// A warp's sums, Rows by Columns squares of 16, and the steps of one stage. The reader gives the fragments of a step,
// row(i) and column(j), and moves on with next(). Each fragment is read again as soon as its last product has
// started, which hides the latency of shared memory with no second set of registers.
template <class T, int Rows, int Columns, class Reader>
struct Products {
  Reader reader;
  float sums[Rows][2 * Columns][4] = {};

  HALOCONV_DEVICE void begin(int steps) {
    reader.next();
#pragma unroll
    for (int j = 0; j < Columns; ++j) columns[j] = reader.column(j);
#pragma unroll
    for (int i = 0; i < Rows; ++i) rows[i] = reader.row(i);
    unread = steps - 1;
  }
  HALOCONV_DEVICE void advance(int steps) {
    steps = lesser(steps, unread);
    unread -= steps;
#pragma unroll 1
    for (; steps > 0; --steps) multiply<true>();
  }
  HALOCONV_DEVICE void finish() {
    advance(unread);
    multiply<false>();
  }

  template <bool ReadsNext>
  HALOCONV_DEVICE void multiply() {
    if (ReadsNext) reader.next();
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        ptx::mma(sums[i][2 * j], rows[i], columns[j].at[0], columns[j].at[1], T{});
        ptx::mma(sums[i][2 * j + 1], rows[i], columns[j].at[2], columns[j].at[3], T{});
        if (ReadsNext && j == Columns - 1) rows[i] = reader.row(i);
      }
      if (ReadsNext) columns[j] = reader.column(j);
    }
  }

  Words4 rows[Rows] = {}, columns[Columns] = {};
  int unread = 0;
};

// A load that needs registers goes in rounds, and a few steps of products pass while each is in flight.
template <class Load, class Products>
HALOCONV_DEVICE void load_beside(const Load& load, Products& products, const Stages& stages) {
  if constexpr (Load::kInBackground) {
    load.start();
    ptx::commit_copies();
  } else {
#pragma unroll 1
    for (int round = 0; round < load.rounds(); ++round) {
      const auto held = load.fetch(round);
      products.advance(stages.steps_per_round);
      load.put(held);
    }
  }
}

// Fills each stage while the one before it is multiplied. Each function takes the stage's address or number.
template <class Fill, class Begin, class Finish>
HALOCONV_DEVICE void run_stages(const Stages& stages, int count, Fill fill, Begin begin, Finish finish) {
  const auto address = [&](int stage) { return ptx::shared_base() + stages.first + (stage & 1) * stages.bytes; };
#pragma unroll 1
  for (int stage = -1; stage < count; ++stage) {
    if (stage >= 0) begin(address(stage));
    if (stage + 1 < count) fill(address(stage + 1));
    if (stage >= 0) finish(stage);
    if constexpr (HALOCONV_ARCH >= 80) ptx::wait_for_copies<0>();
    ptx::sync_block();
  }
}

}  // namespace haloconv::kernels::mma
