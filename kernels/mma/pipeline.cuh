#pragma once

#include "common/entry.cuh"
#include "mma/params.h"
#include "ptx/mma.cuh"

namespace haloconv::kernels::mma {

// A warp's sums, Rows by Columns squares of 16, and the steps of one stage. The reader gives the fragments of a step,
// row(i, step) and column(j, step), for a run of kRun steps, and moves to the next run with next(). Each fragment is
// read again as soon as its last product has started, which hides latency with no second set of registers.
template <class T, int Rows, int Columns, class Reader>
struct Products {
  static constexpr int kRun = Reader::kRun, kUnroll = Reader::kUnroll;
  Reader reader;
  float sums[Rows][2 * Columns][4] = {};

  HALOCONV_DEVICE void begin(int runs) {
    reader.next();
#pragma unroll
    for (int j = 0; j < Columns; ++j) columns[j] = reader.column(j, 0);
#pragma unroll
    for (int i = 0; i < Rows; ++i) rows[i] = reader.row(i, 0);
    unread = runs - 1;
  }
  HALOCONV_DEVICE void advance(int runs) {
    runs = lesser(runs, unread);
    unread -= runs;
#pragma unroll kUnroll
    for (; runs > 0; --runs) multiply_run<true>();
  }
  HALOCONV_DEVICE void finish() {
    advance(unread);
    multiply_run<false>();
  }

  template <bool Continues>
  HALOCONV_DEVICE void multiply_run() {
#pragma unroll
    for (int step = 1; step < kRun; ++step) multiply<true>(step);
    if (Continues) reader.next();
    multiply<Continues>(0);
  }
  template <bool ReadsNext>
  HALOCONV_DEVICE void multiply(int next_step) {
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        ptx::mma(sums[i][2 * j], rows[i], columns[j].at[0], columns[j].at[1], T{});
        ptx::mma(sums[i][2 * j + 1], rows[i], columns[j].at[2], columns[j].at[3], T{});
        if (ReadsNext && j == Columns - 1) rows[i] = reader.row(i, next_step);
      }
      if (ReadsNext) columns[j] = reader.column(j, next_step);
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
      products.advance(stages.runs_per_round);
      load.put(held);
    }
  }
}

// Fills each stage while the one before it is multiplied. What a stage loads takes many instructions to work out, and
// each of them delays the products, so one warp writes the orders of 32 stages at a time:
//   order(number) -> Order;  fill(order, address);  begin(address);  finish(number)
template <class MakeOrder, class Fill, class Begin, class Finish>
HALOCONV_DEVICE void run_stages(const Stages& stages, int count, MakeOrder order, Fill fill, Begin begin,
                                Finish finish) {
  using Order = decltype(order(0));
  const auto address = [&](int stage) { return ptx::shared_base() + stages.first + (stage & 1) * stages.bytes; };
  const auto slot = [&](u32 stage) { return ptx::shared_base() + stages.orders + stage % kOrders * kOrderBytes; };
#pragma unroll 1
  for (int next = 0; next <= count; ++next) {
    if (u32(next) % kOrders == 0) {
      const int mine = next + ptx::thread_index();
      if (mine < lesser(next + kOrders, count)) {
        const Order made = order(mine);
        ptx::store_shared(slot(mine), made.window);
        ptx::store_shared(slot(mine) + 16, made.more);
      }
      ptx::sync_block();
    }
    const Order now{ptx::load_shared<decltype(Order::window)>(slot(next)),
                    ptx::load_shared<decltype(Order::more)>(slot(next) + 16)};
    if (next > 0) begin(address(next - 1));
    if (next < count) fill(now, address(next));
    if (next > 0) finish(next - 1);
    if constexpr (HALOCONV_ARCH >= 80) ptx::wait_for_copies<0>();
    ptx::sync_block();
  }
}

}  // namespace haloconv::kernels::mma
