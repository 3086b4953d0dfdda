#pragma once

#include "bias/params.h"
#include "common/divisor.cuh"
#include "common/team_sum.cuh"
#include "epilogues/epilogue.cuh"

// The bias gradient, or its partial sums for reduction::SumPartials. Spec: T, and kVector, the elements in one load.
namespace haloconv::kernels::bias {

constexpr int kLoadsInFlight = 4;

// Elements at or past `span` come as zeros. All whole vectors are asked for before any is awaited.
template <class T, int Count>
HALOCONV_DEVICE void load_clipped(Vector<T, Count> (&vectors)[kLoadsInFlight], const void* tensor,
                                  const i64 (&offsets)[kLoadsInFlight], i64 span) {
  const T* elements = static_cast<const T*>(tensor);
  bool straddles = false;
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    const bool whole = offsets[i] + Count <= span;
    const auto words = ptx::load_input_if<Count * sizeof(T)>(whole, elements + offsets[i]);
    vectors[i] = ptx::bit_cast<Vector<Vector<T, Count>, sizeof words / sizeof vectors[i]>>(words).at[0];
    straddles |= !whole && offsets[i] < span;
  }
  if (!straddles) return;
#pragma unroll
  for (int i = 0; i < kLoadsInFlight * Count; ++i) {
    const i64 offset = offsets[i / Count] + i % Count;
    if (offset < span) vectors[i / Count].at[i % Count] = ptx::load_input<T>(elements + offset);
  }
}

// `index` counts the sums of all splits.
template <class T>
HALOCONV_DEVICE void leave(const Operands& operands, bool is_whole, i64 index, Accumulator<T> total) {
  if (!is_whole) return ptx::store_global(static_cast<Accumulator<T>*>(operands.scratch) + index, total);
  epilogues::Epilogue<T, 1>{operands}.store(static_cast<T*>(operands.output) + index, total);
}

// Channels-first: a team sums one split of one channel.
template <class Spec>
struct Runs {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = RunsParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = kResidentBlocks, kVector = Spec::kVector;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    ptx::release_next_grid();
    const Member member(p.teams);
    const int channel = ptx::block_index() * p.teams.count + member.team, split = ptx::block_index(1);
    const int step = ptx::block_count(1) * p.teams.size, end = channel < p.channels ? p.vectors : 0;
    Sum total = 0;
    for (int first = split * p.teams.size + member.rank; first < end; first += kLoadsInFlight * step) {
      Vector<T, kVector> vectors[kLoadsInFlight];
      i64 offsets[kLoadsInFlight];
      int from[kLoadsInFlight], count[kLoadsInFlight];  // An aligned vector may start before its run or end after it.
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        int sample = first + i * step;
        const bool wanted = sample < end;
        const i64 vector = take_digit(sample, p.run_vectors);
        const i64 start = wanted ? sample * p.sample_stride + channel * p.channel_stride : 0;
        const i64 position = vector * kVector - (start & (kVector - 1));
        offsets[i] = wanted ? start + position : p.span;
        from[i] = int(lesser<i64>(position, 0));
        count[i] = int(greater<i64>(lesser<i64>(p.length - position, kVector), 0));
      }
      load_clipped(vectors, operands.image, offsets, p.span);
      Sum sum = 0;
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
#pragma unroll
        for (int j = 0; j < kVector; ++j) {
          if (from[i] + j >= 0 && j < count[i]) sum += ptx::widen(vectors[i].at[j]);
        }
      }
      total += sum;
    }
    total = team_sum(total, p.teams, member);
    if (channel < p.channels && member.rank == 0)
      leave<T>(operands, p.is_whole, i64(split) * p.channels + channel, total);
  }
};

// Channels-last: a thread sums one vector of columns over some rows.
template <class Spec>
struct Columns {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = ColumnsParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = kResidentBlocks, kVector = Spec::kVector;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    ptx::release_next_grid();
    const int thread = ptx::thread_index(), split = ptx::block_index(1);
    const int block_width = p.block_vectors * kVector, first_column = ptx::block_index() * block_width;
    const int column = first_column + thread % p.block_vectors * kVector, block_row = thread / p.block_vectors;
    const i64 step = ptx::block_count(1) * p.block_rows;
    const i64 end = block_row < p.block_rows && column < p.width ? p.rows : 0;
    Sum sums[kVector] = {};
    for (i64 first = split * p.block_rows + block_row; first < end; first += kLoadsInFlight * step) {
      Vector<T, kVector> vectors[kLoadsInFlight];
      i64 offsets[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const i64 row = first + i * step;
        offsets[i] = row < end ? row * p.pitch + column : p.span;
      }
      load_clipped(vectors, operands.image, offsets, p.span);
#pragma unroll
      for (int j = 0; j < kVector; ++j) {
        Sum sum = 0;
#pragma unroll
        for (int i = 0; i < kLoadsInFlight; ++i) sum += ptx::widen(vectors[i].at[j]);
        sums[j] += sum;
      }
    }

    const u32 shared = ptx::shared_base();
#pragma unroll
    for (int j = 0; j < kVector; ++j) ptx::store_shared(shared + (thread * kVector + j) * sizeof(Sum), sums[j]);
    ptx::sync_block();
    for (int i = thread; i < lesser(block_width, p.width - first_column); i += kThreads) {
      Sum total = 0;
      for (int row = 0; row < p.block_rows; ++row) {
        total += ptx::load_shared<Sum>(shared + (row * block_width + i) * sizeof(Sum));
      }
      leave<T>(operands, p.is_whole, i64(split) * p.width + first_column + i, total);
    }
  }
};

}  // namespace haloconv::kernels::bias
