#pragma once

#include "bias/params.h"
#include "common/divisor.cuh"
#include "common/team_sum.cuh"

// Partial sums of the bias gradient, for general::SumPartials. Spec: T, and kVector, the elements in one load.
namespace haloconv::kernels::bias {

constexpr int kLoadsInFlight = 4;

// Elements at or past `span` come as zeros.
template <class T, int Count>
HALOCONV_DEVICE Vector<T, Count> load_clipped(const T* tensor, i64 offset, i64 span) {
  if (offset + Count <= span) return ptx::load_input<Vector<T, Count>>(tensor + offset);
  Vector<T, Count> vector{};
  if (offset >= span) return vector;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (offset + i < span) vector.at[i] = ptx::load_input<T>(tensor + offset + i);
  }
  return vector;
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
      i64 positions[kLoadsInFlight];  // Within the run: an aligned vector may start before it or end after it.
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        int sample = first + i * step;
        const bool wanted = sample < end;
        const i64 vector = take_digit(sample, p.run_vectors);
        const i64 start = wanted ? sample * p.sample_stride + channel * p.channel_stride : 0;
        positions[i] = vector * kVector - (start & (kVector - 1));
        vectors[i] =
            load_clipped<T, kVector>(static_cast<const T*>(operands.image), start + positions[i], wanted ? p.span : 0);
      }
      Sum sum = 0;
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int from = int(lesser<i64>(positions[i], 0));
        const int count = int(greater<i64>(lesser<i64>(p.length - positions[i], kVector), 0));
#pragma unroll
        for (int j = 0; j < kVector; ++j) {
          if (from + j >= 0 && j < count) sum += ptx::widen(vectors[i].at[j]);
        }
      }
      total += sum;
    }
    total = team_sum(total, p.teams, member);
    if (channel < p.channels && member.rank == 0) {
      ptx::store_global(static_cast<Sum*>(operands.scratch) + i64(split) * p.channels + channel, total);
    }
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
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const i64 row = first + i * step;
        vectors[i] = load_clipped<T, kVector>(static_cast<const T*>(operands.image),
                                              row < end ? row * p.pitch + column : p.span, p.span);
      }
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
      ptx::store_global(static_cast<Sum*>(operands.scratch) + i64(split) * p.width + first_column + i, total);
    }
  }
};

}  // namespace haloconv::kernels::bias
