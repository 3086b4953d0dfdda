#pragma once

#include "epilogues/epilogue.cuh"
#include "gemm/gather.cuh"

namespace haloconv::kernels::gemm {

// An implicit matrix product on the ordinary cores. A warp is 8 by 4 lanes, each with kLaneRows by kLaneColumns sums;
// the next kDepth terms arrive in one stage of shared memory while the other is multiplied.
// Spec: T, kRowWarps, kColumnWarps, kLaneRows, kLaneColumns, kDepth, kMinBlocks, kCopiesAsync, kWideOffsets,
// kResidual, kActivation.
template <class Spec>
struct Multiply {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = implicit::Product;
  static constexpr int kThreads = 32 * Spec::kRowWarps * Spec::kColumnWarps, kMinBlocks = Spec::kMinBlocks;
  static constexpr int kLaneRows = Spec::kLaneRows, kLaneColumns = Spec::kLaneColumns, kDepth = Spec::kDepth;
  static constexpr int kRows = 8 * kLaneRows * Spec::kRowWarps, kColumns = 4 * kLaneColumns * Spec::kColumnWarps;
  using Image = Gather<Spec, kThreads, 0, kRows, 8>;
  using Other = Gather<Spec, kThreads, 1, kColumns, 4>;
  using Offset = typename Image::Offset;
  using Sums = Sum[kLaneRows][kLaneColumns];
  using Epilogue = epilogues::EpilogueOf<Spec, 1>;

  // Shared memory: two stages, then two batches of the shares of kThreads terms.
  static constexpr int kStageBytes = Image::kStageBytes + Other::kStageBytes, kShareBytes = sizeof(TermShares<Offset>);
  static constexpr int kBatchSteps = kThreads / kDepth;
  HALOCONV_DEVICE static u32 stage(u32 step) { return ptx::shared_base() + step % 2 * kStageBytes; }
  HALOCONV_DEVICE static u32 shares(u32 step) {
    return ptx::shared_base() + 2 * kStageBytes + step % (2 * kBatchSteps) * kDepth * kShareBytes;
  }

  struct Place : implicit::Tile {
    int first_row, first_column;
    int row_position, column_position;  // This lane's first, in the tile.

    HALOCONV_DEVICE explicit Place(const Params& p)
        : Tile(p, ptx::block_index()), first_row(row * kRows), first_column(column * kColumns) {
      const u32 warp = u32(ptx::thread_index()) / 32, lane = u32(ptx::thread_index()) % 32;
      row_position = warp % Spec::kRowWarps * 8 * kLaneRows + (lane / 2 % 8) * 4;
      column_position = warp / Spec::kRowWarps * 4 * kLaneColumns + (lane / 16 * 2 + lane % 2) * 4;
    }
    HALOCONV_DEVICE int row_of(int i) const { return first_row + index_at<8>(row_position) + 8 * i; }
    HALOCONV_DEVICE int column_of(int j) const { return first_column + index_at<4>(column_position) + 4 * j; }
  };

  // Each thread works out one term of the batch that starts at `step`.
  HALOCONV_DEVICE static void list_terms(const Params& p, int first_term, int terms, int step) {
    const int term = step * kDepth + ptx::thread_index();
    store_term<Offset>(shares(step) + ptx::thread_index() * kShareBytes, p.terms, first_term + term, term < terms);
  }

  template <int Lanes, int Count>
  HALOCONV_DEVICE static void load_values(Sum (&values)[Count], u32 from) {
    constexpr int kVector = 16 / sizeof(Sum);
#pragma unroll
    for (int i = 0; i < Count; i += kVector) {
      const auto vector = ptx::load_shared<Vector<Sum, kVector>>(from + (i / 4 * 4 * Lanes + i % 4) * sizeof(Sum));
#pragma unroll
      for (int j = 0; j < kVector; ++j) values[i + j] = vector.at[j];
    }
  }

  HALOCONV_DEVICE static void multiply(Sums& sums, u32 image, u32 other) {
#pragma unroll
    for (int term = 0; term < kDepth; ++term) {
      Sum rows[kLaneRows], columns[kLaneColumns];
      load_values<8>(rows, image + term * Image::kPitch);
      load_values<4>(columns, other + term * Other::kPitch);
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
#pragma unroll
        for (int turn = 0; turn < kLaneColumns; ++turn) {
          const int j = i % 2 == 0 ? turn : kLaneColumns - 1 - turn;  // Each step keeps one operand of the last.
          sums[i][j] = ptx::fma(rows[i], columns[j], sums[i][j]);
        }
      }
    }
  }

  // Calls put(inside, offset, sum, bias) for each sum.
  template <class Put>
  HALOCONV_DEVICE static void for_sums(const Sums& sums, const Epilogue& epilogue, const Params& p, const Place& place,
                                       Put put) {
    implicit::Share<Offset> rows[kLaneRows];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) rows[i] = place.template output_row<Offset>(p, place.row_of(i));
#pragma unroll
    for (int j = 0; j < kLaneColumns; ++j) {
      if (place.column_of(j) >= p.columns.count) break;
      const auto column = place.template output_column<Offset>(p, place.column_of(j));
      const Sum bias = epilogue.bias_if(true, place.channel_of(p, place.column_of(j)));
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i)
        put(((rows[i].fields + column.fields) & p.output_guards) == 0, Offset(rows[i].offset + column.offset),
            sums[i][j], bias);
    }
  }

  HALOCONV_DEVICE static void store(const Sums& sums, const Operands& operands, const Params& p) {
    const Place place(p);
    const Epilogue epilogue{operands, p.slope};
    if (p.partial_elements != 0) {
      Sum* partial = static_cast<Sum*>(operands.scratch) + place.split * p.partial_elements;
      for_sums(sums, epilogue, p, place, [&](bool inside, Offset at, Sum sum, Sum) {
        epilogues::Epilogue<Sum, 1>::store_rounded_if(inside, partial + at, {sum});
      });
    } else {
      for_sums(sums, epilogue, p, place, [&](bool inside, Offset at, Sum sum, Sum bias) {
        T* to = static_cast<T*>(operands.output) + at;
        epilogue.store_if(
            inside, to, {sum}, [&](int) { return bias; }, epilogue.residual_if(inside, to), epilogue.adds_old());
      });
    }
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Place place(p);
    const int first_term = place.first_term(p), terms = place.terms(p);
    const int steps = ceil_div(terms, kDepth);
    list_terms(p, first_term, terms, 0);
    Image image(operands.image, p.image, p.rows, place.group, place.first_row);
    Other other(operands.other, p.other, p.columns, place.group, place.first_column);
    // One step past the last loads only zeros, which spares the loop a branch.
    const auto start = [&](int step) {
      image.start(shares(step), stage(step), p.guards);
      other.start(shares(step), stage(step) + Image::kStageBytes, p.guards);
      if constexpr (Spec::kCopiesAsync) ptx::commit_copies();
    };
    ptx::sync_block();
    start(0);

    Sums sums = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      image.finish(stage(step));
      other.finish(stage(step) + Image::kStageBytes);
      if constexpr (Spec::kCopiesAsync) ptx::wait_for_copies<0>();
      ptx::sync_block();
      if (u32(step) % kBatchSteps == 0) list_terms(p, first_term, terms, step + kBatchSteps);
      start(step + 1);
      multiply(sums, stage(step) + place.row_position * sizeof(Sum),
               stage(step) + Image::kStageBytes + place.column_position * sizeof(Sum));
    }
    if constexpr (Spec::kCopiesAsync) ptx::wait_for_copies<0>();
    store(sums, operands, p);
  }
};

}  // namespace haloconv::kernels::gemm
