#pragma once

#include "common/entry.cuh"
#include "direct/shape.h"

// From tensors to shared memory.
namespace haloconv::kernels::direct {

// Up to 32 vectors in global memory that lie `Spacing` strides apart.
template <class T, int Spacing>
struct Series {
  T* first;
  int stride;
  u32 present;  // A bit for each.

  HALOCONV_DEVICE bool has(int i) const { return (present >> i & 1) != 0; }
  // In bytes, so that an address takes one wide multiply-add.
  HALOCONV_DEVICE T* at(int i) const {
    return reinterpret_cast<T*>(u64(first) + i64(stride) * (i * Spacing * int(sizeof(T))));
  }
};

// Copies `Count` vectors of `Width` elements, widened to accumulators. Those that are not present become zeros, and the
// last is left out unless `has_last`.
template <int Count, int Width, int ToStep, class T, int Spacing>
HALOCONV_DEVICE void copy_vectors(u32 to, const Series<const T, Spacing>& from, bool has_last) {
  using Sum = Accumulator<T>;
  constexpr int kBytes = Width * sizeof(T), kToBytes = ToStep * sizeof(Sum);
  if constexpr (HALOCONV_ARCH >= 80 && kSame<T, Sum>) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (i + 1 < Count || has_last) ptx::copy_async<kBytes>(to + i * kToBytes, from.at(i), from.has(i));
    }
  } else {
    constexpr int kInFlight = kBytes > 4 ? 64 / kBytes : 12;
    using Words = Vector<u32, (kBytes + 3) / 4>;
#pragma unroll
    for (int first = 0; first < Count; first += kInFlight) {
      Words words[kInFlight];
#pragma unroll
      for (int i = first; i < lesser(first + kInFlight, Count); ++i) {
        words[i - first] = ptx::load_input_if<kBytes>(from.has(i), from.at(i));
      }
#pragma unroll
      for (int i = first; i < lesser(first + kInFlight, Count); ++i) {
        const auto narrow = ptx::bit_cast<Vector<T, sizeof(Words) / sizeof(T)>>(words[i - first]);
        Vector<Sum, Width> wide;
#pragma unroll
        for (int j = 0; j < Width; ++j) wide.at[j] = ptx::widen(narrow.at[j]);
        if (i + 1 < Count || has_last) ptx::store_shared(to + i * kToBytes, wide);
      }
    }
  }
}

HALOCONV_DEVICE void commit_stage() {
  if constexpr (HALOCONV_ARCH >= 80) ptx::commit_copies();
}

// After it, the whole block sees the stage that was committed, and has left the one before.
HALOCONV_DEVICE void wait_for_stage() {
  if constexpr (HALOCONV_ARCH >= 80) ptx::wait_for_copies<0>();
  ptx::sync_block();
}

// The place of a plane's first element in its tensor.
struct Corner {
  int sample, channel, depth, row, column;
  bool exists;
};

// A bit for each i with i * Step < distance.
template <int Step>
HALOCONV_DEVICE u32 steps_before(int distance) {
  const u32 count = ceil_div<u32>(greater(distance, 0), Step);
  return count < 32 ? (1u << count) - 1 : ~0u;
}

// Rows of one column of a tensor, from a corner on.
template <int Spacing, int Wrap, class T>
HALOCONV_DEVICE Series<T, Spacing> column_of(T* base, const Tensor& tensor, const Corner& at) {
  constexpr int kStep = Spacing * greater(Wrap, 1);
  const int first = Wrap > 0 ? at.row * Wrap + at.column : at.row, end = tensor.sizes[Wrap > 0 ? 2 : 1];
  const bool exists = at.exists & within(at.depth, tensor.sizes[0]) & (Wrap > 0 || within(at.column, tensor.sizes[2]));
  const i64 offset = u32(at.sample) * tensor.sample_stride + u32(at.channel) * tensor.channel_stride +
                     u32(at.depth) * tensor.depth_stride + i64(at.row) * tensor.row_stride +
                     i64(at.column) * tensor.column_stride;
  return {base + offset, tensor.row_stride,
          exists ? steps_before<kStep>(end - first) & ~steps_before<kStep>(-first) : 0};
}

// A thread takes one column of one pack of planes, and every kParts-th row of it.
template <Patch P, int Threads, int Run, class T, class CornerOf>
HALOCONV_DEVICE void load_columns(u32 to, const T* from, const Tensor& tensor, const CornerOf& corner_of) {
  constexpr Patch patch = P;
  constexpr u32 kPacks = P.planes / P.pack, kColumns = Run > 1 ? ceil_div(P.columns + P.slack, Run) : P.columns;
  constexpr int kMostParts = greater<int>(Threads / (kPacks * kColumns), ceil_div(P.rows, 32));
  constexpr int kCount = ceil_div(P.rows, kMostParts), kParts = ceil_div(P.rows, kCount);
#pragma unroll 1
  for (u32 item = ptx::here(ptx::thread_index()); item < kParts * kPacks * kColumns; item += Threads) {
    const int plane = (P.across ? item : item / kColumns) % kPacks * P.pack;
    const int column = (P.across ? item / kPacks : item) % kColumns * Run;
    const int part = kParts > 1 ? item / (kPacks * kColumns) : 0;
    Corner at = corner_of(plane);
    const int lead = patch.lead(at.column);
    at.row += part * P.spacing;
    if constexpr (P.piece > 0) {
      at.column += u32(column) / P.piece * P.piece_step + u32(column) % P.piece;
    } else {
      at.column += Run > 1 ? column - lead : column;
      at.exists &= Run == 1 || column < lead + P.columns;
    }
    copy_vectors<kCount, Run * P.pack, kParts * P.row_pitch>(
        to + patch.offset(plane, part, Run > 1 ? column : column + lead) * sizeof(Accumulator<T>),
        column_of<kParts * P.spacing, P.wrap>(from, tensor, at), P.rows % kParts == 0 || part < P.rows % kParts);
  }
}

// What lies outside the tensor becomes zeros.
template <Patch P, int Threads, class T, class CornerOf>
HALOCONV_DEVICE void load_patch(u32 to, const T* from, const Tensor& tensor, const CornerOf& corner_of) {
  if (P.run > 1 && tensor.has_runs) {
    load_columns<P, Threads, P.run>(to, from, tensor, corner_of);
  } else {
    load_columns<P, Threads, 1>(to, from, tensor, corner_of);
  }
}

// `Rows` rows of one column of a patch, for `Pack` planes.
template <class Sum, int Rows, int Pack, int RowPitch>
struct Window {
  Vector<Sum, Pack> rows[Rows];

  HALOCONV_DEVICE void load(u32 patch, int offset) {
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      rows[row] = ptx::load_shared<Vector<Sum, Pack>>(patch + (offset + row * RowPitch) * sizeof(Sum));
    }
  }
};

}  // namespace haloconv::kernels::direct
