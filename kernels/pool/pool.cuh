#pragma once

#include "common/divisor.cuh"
#include "pool/params.h"

// Pooling and its gradient. A thread writes adjacent elements: kPositions along the width, or kChannels.
// Spec: T; kMax; kPositions; kChannels; window(axis).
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
  T at[kCount * Channels] = {};

  HALOCONV_DEVICE Row(const T* row, int origin, int width, int pitch) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int position = origin - Lead + i;
      const bool is_single = Whole == 1 || i < Lead || i >= Lead + Whole;
      if (is_single && u32(position) < u32(width)) Pieces<T, Channels>::load(at + i * Channels, row + position * pitch);
    }
    if constexpr (Whole > 1) Pieces<T, Whole>::load(at + Lead, row + origin);
  }
};

// Where a thread's first element lies in the result.
template <class Spec>
struct Place {
  int image, depth, height, width, channel, offset;

  HALOCONV_DEVICE Place(const PoolParams& p, int thread) : offset(thread * Spec::kPositions * Spec::kChannels) {
    channel = take_digit(thread, p.vectors) * Spec::kChannels;
    width = take_digit(thread, p.slots) * Spec::kPositions;
    height = take_digit(thread, p.rows);
    depth = take_digit(thread, p.planes);
    image = thread;
  }
  // In the tensor that is read, which has those sizes.
  HALOCONV_DEVICE int row(const PoolParams& p, const int (&sizes)[3], int d, int h) const {
    return ((image * sizes[0] + d) * sizes[1] + h) * sizes[2] * p.channels + channel;
  }
};

// What an average divides by, along one axis.
template <class Spec, int Axis>
HALOCONV_DEVICE int count_of(const PoolParams& p, int position) {
  constexpr Window kWindow = Spec::window(Axis);
  const int start = position * kWindow.stride - kWindow.pad, margin = p.counts_padding ? kWindow.pad : 0;
  return lesser(start + kWindow.size, p.x_size[Axis] + margin) - greater(start, -margin);
}

template <class Spec>
struct Forward {
  using T = typename Spec::T;
  using Real = Accumulator<T>;
  using Params = PoolParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2;
  static constexpr int kPositions = Spec::kPositions, kChannels = Spec::kChannels, kCount = kPositions * kChannels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    constexpr Window kDepth = Spec::window(0), kHeight = Spec::window(1), kWidth = Spec::window(2);
    constexpr int kWhole = kPositions > 1 ? kPositions * kWidth.stride : 1;
    constexpr int kTail = (kPositions - 1) * kWidth.stride + kWidth.size - kWidth.pad - kWhole;
    const int thread = ptx::block_index() * kThreads + ptx::thread_index();
    if (thread >= p.threads) return;
    const Place<Spec> at(p, thread);
    const int origin = at.width * kWidth.stride;
    Real results[kCount] = {};
    int indices[kCount];
#pragma unroll
    for (int& index : indices) index = -1;
#pragma unroll
    for (int tap = 0; tap < kDepth.size * kHeight.size; ++tap) {
      const int d = at.depth * kDepth.stride - kDepth.pad + tap / kHeight.size;
      const int h = at.height * kHeight.stride - kHeight.pad + tap % kHeight.size;
      if (u32(d) >= u32(p.x_size[0]) || u32(h) >= u32(p.x_size[1])) continue;
      const Row<T, kChannels, kWidth.pad, kWhole, (kTail > 0 ? kTail : 0)> row(
          static_cast<const T*>(operands.image) + at.row(p, p.x_size, d, h), origin, p.x_size[2], p.channels);
#pragma unroll
      for (int step = 0; step < kWidth.size * kCount; ++step) {
        const int i = step % kCount, along = i / kChannels * kWidth.stride + step / kCount;
        const int w = origin - kWidth.pad + along;
        const Real value = ptx::widen(row.at[along * kChannels + i % kChannels]);
        if constexpr (!Spec::kMax) {
          results[i] += value;
        } else if (u32(w) < u32(p.x_size[2]) && (indices[i] < 0 || value > results[i] || value != value)) {
          results[i] = value, indices[i] = (d * p.x_size[1] + h) * p.x_size[2] + w;
        }
      }
    }
    const int rows = count_of<Spec, 0>(p, at.depth) * count_of<Spec, 1>(p, at.height);
    Pieces<T, kCount>::store(operands.output, at.offset, [&](int i) {
      const Real count = Spec::kMax ? 1 : rows * count_of<Spec, 2>(p, at.width + i / kChannels);
      return ptx::narrow(results[i] / count, T{});
    });
    if constexpr (Spec::kMax)
      Pieces<i64, kCount>::store(operands.extra[0], at.offset, [&](int i) { return indices[i]; });
  }
};

// Each element gathers from the windows that hold it, so nothing is cleared first and sums have a fixed order.
template <class Spec>
struct Gradient {
  using T = typename Spec::T;
  using Real = Accumulator<T>;
  using Params = PoolParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 2;
  static constexpr int kPositions = Spec::kPositions, kChannels = Spec::kChannels, kCount = kPositions * kChannels;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    constexpr Window kDepth = Spec::window(0), kHeight = Spec::window(1);
    const int thread = ptx::block_index() * kThreads + ptx::thread_index();
    if (thread >= p.threads) return;
    const Place<Spec> at(p, thread);
    Real sums[kCount] = {};
#pragma unroll
    for (int i = -kDepth.before(); i <= kDepth.after(); ++i) {
#pragma unroll
      for (int j = -kHeight.before(); j <= kHeight.after(); ++j) {
        const int d = at.depth / kDepth.stride + i, h = at.height / kHeight.stride + j;
        if (holds<0>(p, d, at.depth) && holds<1>(p, h, at.height)) add_row(sums, operands, p, at, d, h);
      }
    }
    Pieces<T, kCount>::store(operands.output, at.offset, [&](int i) { return ptx::narrow(sums[i], T{}); });
  }

 private:
  template <int Axis>
  HALOCONV_DEVICE static bool holds(const Params& p, int window, int position) {
    constexpr Window kWindow = Spec::window(Axis);
    return u32(window) < u32(p.y_size[Axis]) &&
           u32(position + kWindow.pad - window * kWindow.stride) < u32(kWindow.size);
  }

  HALOCONV_DEVICE static void add_row(Real (&sums)[kCount], const Operands& operands, const Params& p,
                                      const Place<Spec>& at, int d, int h) {
    constexpr Window kWidth = Spec::window(2);
    constexpr int kLead = kWidth.before(), kWhole = kPositions > 1 ? kPositions / kWidth.stride : 1;
    const int origin = at.width / kWidth.stride, offset = at.row(p, p.y_size, d, h);
    const int phase = kPositions > 1 ? 0 : at.width % kWidth.stride;
    const int first_index = (at.depth * p.x_size[1] + at.height) * p.x_size[2] + at.width;
    const int rows = count_of<Spec, 0>(p, d) * count_of<Spec, 1>(p, h);
    const Row<T, kChannels, kLead, kWhole, kWidth.after()> row(static_cast<const T*>(operands.image) + offset, origin,
                                                               p.y_size[2], p.channels);
    Real shares[row.kCount * kChannels];
#pragma unroll
    for (int i = 0; i < row.kCount * kChannels; ++i) {
      const int count = Spec::kMax ? 1 : rows * count_of<Spec, 2>(p, origin - kLead + i / kChannels);
      shares[i] = ptx::widen(row.at[i]) / Real(count);
    }
    const auto add = [&](const auto& is_source) {
#pragma unroll
      for (int step = 0; step < row.kCount * kCount; ++step) {
        const int i = step % kCount, along = step / kCount, element = along * kChannels + i % kChannels;
        const int tap = phase + i / kChannels + kWidth.pad - (along - kLead) * kWidth.stride;
        const bool is_inside = u32(tap) < u32(kWidth.size) && u32(origin - kLead + along) < u32(p.y_size[2]);
        sums[i] += is_inside && is_source(element, i / kChannels) ? shares[element] : 0;
      }
    };
    if constexpr (Spec::kMax) {
      const Row<i64, kChannels, kLead, kWhole, kWidth.after()> indices(static_cast<const i64*>(operands.other) + offset,
                                                                       origin, p.y_size[2], p.channels);
      add([&](int element, int position) { return int(indices.at[element]) == first_index + position; });
    } else {
      add([](int, int) { return true; });
    }
  }
};

}  // namespace haloconv::kernels::pool
