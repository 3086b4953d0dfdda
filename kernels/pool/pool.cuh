#pragma once

#include "common/divisor.cuh"
#include "pool/params.h"

// Pooling and its gradient. A thread writes adjacent elements of kRows rows: kPositions along the width, or kChannels.
// Spec: T; kMax; kUniform, whether every average has one divisor; kChannelsLast; kRows; kPositions; kChannels;
// window(axis).
namespace haloconv::kernels::pool {

// So many adjacent elements, in accesses of at most 16 bytes.
template <class T, int Count>
struct Pieces {
  static constexpr int kEach = Count * sizeof(T) > 16 ? 16 / sizeof(T) : Count;
  using Piece = Vector<T, kEach>;

  HALOCONV_DEVICE static void load(T* to, const T* from) {
#pragma unroll
    for (int i = 0; i < Count; i += kEach) {
      const Piece piece = ptx::load_input<Piece>(from + i);
#pragma unroll
      for (int j = 0; j < kEach; ++j) to[i + j] = piece.at[j];
    }
  }
  template <class Value>
  HALOCONV_DEVICE static void store(void* tensor, int offset, const Value& value) {
#pragma unroll
    for (int i = 0; i < Count; i += kEach) {
      Piece piece;
#pragma unroll
      for (int j = 0; j < kEach; ++j) piece.at[j] = value(i + j);
      ptx::store_global(static_cast<T*>(tensor) + offset + i, piece);
    }
  }
};

// Positions of one row from `origin - Lead` on. The Whole from `origin` on are aligned and inside, unless there is one.
template <class T, int Channels, int Lead, int Whole, int Tail>
struct Row {
  static constexpr int kCount = Lead + Whole + Tail;
  T at[kCount * Channels];

  // A row of no width reads nothing.
  HALOCONV_DEVICE Row(const T* row, int origin, int width, int pitch, T absent = {}) {
    const T* const first = pinned(row + origin * pitch);
#pragma unroll
    for (int i = 0; i < kCount * Channels; ++i) at[i] = absent;
#pragma unroll
    for (int i = -Lead; i < Whole + Tail; ++i) {
      const bool is_single = Whole == 1 || i < 0 || i >= Whole;
      if (is_single && within(origin + i, width))
        Pieces<T, Channels>::load(at + (Lead + i) * Channels, first + i * pitch);
    }
    if (Whole > 1 && width > 0) Pieces<T, Whole>::load(at + Lead, first);
  }
};

// Where a thread's first element lies in the result.
template <class Spec>
struct Place {
  int image, depth, height, width, channel;

  HALOCONV_DEVICE Place(const PoolParams& p, int thread) {
    channel = take_digit(thread, p.vectors) * Spec::kChannels;
    width = take_digit(thread, p.slots) * Spec::kPositions;
    height = take_digit(thread, p.bands) * Spec::kRows;
    depth = take_digit(thread, p.planes);
    image = thread;
  }
  // In a tensor of those sizes. It may wrap for a row that lies outside.
  HALOCONV_DEVICE u32 row(const PoolParams& p, const int (&sizes)[3], int d, int h) const {
    return ((u32(image) * sizes[0] + d) * sizes[1] + h) * sizes[2] * pitch(p) + channel;
  }
  HALOCONV_DEVICE int result(const PoolParams& p, const int (&sizes)[3], int rows_on) const {
    return row(p, sizes, depth, height + rows_on) + width * pitch(p);
  }
  HALOCONV_DEVICE static int pitch(const PoolParams& p) { return Spec::kChannelsLast ? p.channels : 1; }
};

// What an average divides by, along one axis. It is at least 1, also for a window that does not exist.
template <class Spec, int Axis>
HALOCONV_DEVICE int count_of(const PoolParams& p, int position) {
  constexpr Window kWindow = Spec::window(Axis);
  const int start = position * kWindow.stride - kWindow.pad, margin = p.counts_padding ? kWindow.pad : 0;
  return kWindow.size == 1
             ? 1
             : greater(lesser(start + kWindow.size, p.x_size[Axis] + margin) - greater(start, -margin), 1);
}

template <class Spec>
constexpr int kWindowSize = Spec::window(0).size* Spec::window(1).size* Spec::window(2).size;

template <class Spec>
HALOCONV_DEVICE int divisor_of(const PoolParams& p, int d, int h, int w) {
  if constexpr (Spec::kMax || Spec::kUniform) return Spec::kMax ? 1 : kWindowSize<Spec>;
  return count_of<Spec, 0>(p, d) * count_of<Spec, 1>(p, h) * count_of<Spec, 2>(p, w);
}

template <class Spec>
struct Forward {
  using T = typename Spec::T;
  using Real = Accumulator<T>;
  using Params = PoolParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2;
  static constexpr int kRows = Spec::kRows, kPositions = Spec::kPositions, kChannels = Spec::kChannels;
  static constexpr int kCount = kPositions * kChannels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    constexpr Window kDepth = Spec::window(0), kHeight = Spec::window(1);
    constexpr int kLines = (kRows - 1) * kHeight.stride + kHeight.size;
    const int thread = ptx::block_index() * kThreads + ptx::thread_index();
    if (thread >= p.threads) return;
    const Place<Spec> at(p, thread);
    Pooled results[kRows * kCount];
#pragma unroll
    for (int i = 0; i < kRows * kCount; ++i) {
      results[i] = {nothing(), index_of(p, start_of<0>(at.depth), start_of<1>(at.height + i / kCount),
                                        start_of<2>(at.width + i % kCount / kChannels))};
    }
#pragma unroll
    for (int step = 0; step < kDepth.size * kLines; ++step) {
      const int line = step % kLines;
      Pooled along[kCount];
      pool_row(along, operands, p, at, at.depth * kDepth.stride - kDepth.pad + step / kLines,
               at.height * kHeight.stride - kHeight.pad + line);
#pragma unroll
      for (int i = 0; i < kRows * kCount; ++i) {
        if (kHeight.has_tap(line - i / kCount * kHeight.stride)) results[i].add(along[i % kCount]);
      }
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (at.height + row >= p.y_size[1]) break;
      const int offset = at.result(p, p.y_size, row);
      Pieces<T, kCount>::store(operands.output, offset, [&](int i) {
        const Real divisor = divisor_of<Spec>(p, at.depth, at.height + row, at.width + i / kChannels);
        return ptx::narrow(results[row * kCount + i].value / divisor, T{});
      });
      if constexpr (Spec::kMax)
        Pieces<i64, kCount>::store(operands.extra[0], offset, [&](int i) { return results[row * kCount + i].index; });
    }
  }

 private:
  HALOCONV_DEVICE static Real nothing() { return Spec::kMax ? ptx::bit_cast<float>(0xff800000U) : 0; }  // -Inf

  // A sum; or the first of the largest values, or the last NaN.
  struct Pooled {
    Real value;
    u32 index;

    HALOCONV_DEVICE void add(const Pooled& next) {
      if constexpr (!Spec::kMax) {
        value += next.value;
      } else if (next.value > value || next.value != next.value) {
        *this = next;
      }
    }
  };

  template <int Axis>
  HALOCONV_DEVICE static int start_of(int position) {
    return greater(position * Spec::window(Axis).stride - Spec::window(Axis).pad, 0);
  }
  HALOCONV_DEVICE static u32 index_of(const Params& p, u32 d, u32 h, u32 w) {
    return (d * p.x_size[1] + h) * p.x_size[2] + w;
  }

  HALOCONV_DEVICE static void pool_row(Pooled (&along)[kCount], const Operands& operands, const Params& p,
                                       const Place<Spec>& at, int d, int h) {
    constexpr Window kWidth = Spec::window(2);
    constexpr int kWhole = kPositions > 1 ? kPositions * kWidth.stride : 1;
    constexpr int kTail = greater((kPositions - 1) * kWidth.stride + kWidth.size - kWidth.pad - kWhole, 0);
    const int origin = at.width * kWidth.stride;
    const int width = within(d, p.x_size[0]) && within(h, p.x_size[1]) ? p.x_size[2] : 0;
    const Row<T, kChannels, kWidth.pad, kWhole, kTail> row(
        static_cast<const T*>(operands.image) + at.row(p, p.x_size, d, h), origin, width, at.pitch(p),
        ptx::narrow(nothing(), T{}));
#pragma unroll
    for (int step = 0; step < kWidth.size * kCount; ++step) {
      const int i = step % kCount, tap = i / kChannels * kWidth.stride + step / kCount, w = origin - kWidth.pad + tap;
      const Pooled next{ptx::widen(row.at[tap * kChannels + i % kChannels]), index_of(p, d, h, w)};
      if (step < kCount) along[i] = next;
      if (step >= kCount) along[i].add(next);
    }
  }
};

// Each element gathers from the windows that hold it, so nothing is cleared first and sums have a fixed order.
// kRows is a multiple of the stride, as kPositions is unless it is 1.
template <class Spec>
struct Gradient {
  using T = typename Spec::T;
  using Real = Accumulator<T>;
  using Params = PoolParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2;
  static constexpr int kRows = Spec::kRows, kPositions = Spec::kPositions, kChannels = Spec::kChannels;
  static constexpr int kCount = kPositions * kChannels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    constexpr Window kDepth = Spec::window(0), kHeight = Spec::window(1);
    const int thread = ptx::block_index() * kThreads + ptx::thread_index();
    if (thread >= p.threads) return;
    const Place<Spec> at(p, thread);
    constexpr Real kDivisor = Spec::kUniform ? kWindowSize<Spec> : 1;
    Real sums[kRows][kCount] = {};
#pragma unroll
    for (int i = -kDepth.before(); i <= kDepth.after(); ++i) {
      const int d = at.depth / kDepth.stride + i;
      if (!within(d, p.y_size[0]) || !kDepth.has_tap(at.depth + kDepth.pad - d * kDepth.stride)) continue;
#pragma unroll
      for (int j = -kHeight.before(); j < kRows / kHeight.stride + kHeight.after(); ++j)
        add_row(sums, operands, p, at, d, j);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (at.height + row >= p.x_size[1]) break;
      Pieces<T, kCount>::store(operands.output, at.result(p, p.x_size, row),
                               [&](int i) { return ptx::narrow(sums[row][i] / kDivisor, T{}); });
    }
  }

 private:
  // The windows of one row, so many after the one where the thread starts.
  HALOCONV_DEVICE static void add_row(Real (&sums)[kRows][kCount], const Operands& operands, const Params& p,
                                      const Place<Spec>& at, int d, int rows_on) {
    constexpr Window kHeight = Spec::window(1), kWidth = Spec::window(2);
    constexpr int kLead = kWidth.before(), kWhole = kPositions > 1 ? kPositions / kWidth.stride : 1;
    const int h = at.height / kHeight.stride + rows_on, width = within(h, p.y_size[1]) ? p.y_size[2] : 0;
    const int origin = at.width / kWidth.stride, phase = kPositions > 1 ? 0 : at.width % kWidth.stride;
    const u32 offset = at.row(p, p.y_size, d, h);
    const Row<T, kChannels, kLead, kWhole, kWidth.after()> values(static_cast<const T*>(operands.image) + offset,
                                                                  origin, width, at.pitch(p));
    const Row<i64, kChannels, kLead, kWhole, kWidth.after()> indices(static_cast<const i64*>(operands.other) + offset,
                                                                     origin, Spec::kMax ? width : 0, at.pitch(p));
    Real shares[values.kCount * kChannels];
#pragma unroll
    for (int i = 0; i < values.kCount * kChannels; ++i) {
      const Real divisor = Spec::kUniform ? 1 : divisor_of<Spec>(p, d, h, origin - kLead + i / kChannels);
      shares[i] = ptx::widen(values.at[i]) / divisor;
    }
#pragma unroll
    for (int step = 0; step < kRows * kCount; ++step) {
      const int row = step / kCount, position = step % kCount / kChannels;
      if (!kHeight.has_tap(row + kHeight.pad - rows_on * kHeight.stride)) continue;
      const int index = (at.depth * p.x_size[1] + at.height + row) * p.x_size[2] + at.width + position;
      Real sum = 0;
#pragma unroll
      for (int window = 0; window < values.kCount; ++window) {
        const int element = window * kChannels + step % kChannels;
        const bool is_source = kWidth.has_tap(phase + position + kWidth.pad - (window - kLead) * kWidth.stride) &&
                               (!Spec::kMax || int(indices.at[element]) == index);
        if (is_source) sum += shares[element];
      }
      sums[row][step % kCount] += sum;
    }
  }
};

}  // namespace haloconv::kernels::pool
