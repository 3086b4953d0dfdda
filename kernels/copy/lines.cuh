#pragma once

#include "copy/maps.cuh"

// A thread's sums along one row of x. Loading and adding are apart, so that several rows can be in flight.
namespace haloconv::kernels::copy {

template <class Spec, bool Mapped = true>
using TapsOf = Taps<Mapped ? Spec::kMapping : kUnmapped, bool(Spec::kGradient), Accumulator<typename Spec::X>>;

template <class Spec>
struct LineSums {
  static constexpr int kCount = Spec::kPositions * Spec::kChannels;
  Accumulator<typename Spec::X> at[kCount] = {};

  HALOCONV_DEVICE void add(Accumulator<typename Spec::X> weight, const LineSums& other) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] = ptx::fma(weight, other.at[i], at[i]);
  }
};

// For any mapping. Most positions have kRowTaps taps or fewer, and these stay in registers.
template <class Spec>
class GatheredLine {
  using X = typename Spec::X;
  using Real = Accumulator<X>;
  using RowTaps = TapsOf<Spec, bool(Spec::kRowMapped)>;
  using Channels = Vector<X, Spec::kChannels>;
  static constexpr int kPositions = Spec::kPositions, kTaps = Spec::kRowTaps;

 public:
  struct Loaded {
    Channels at[kPositions * kTaps];
  };

  HALOCONV_DEVICE GatheredLine(const Axis& axis, int first) : axis_(axis), first_(first) {
#pragma unroll
    for (int i = 0; i < kPositions; ++i) {
      const RowTaps taps(axis, first + i);
      counts_[i] = taps.count();
      has_more_ |= Spec::kGradient && counts_[i] > kTaps;
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        offsets_[i * kTaps + tap] = (tap < counts_[i] ? taps.source(axis, tap) : 0) * int(axis.x_stride);
        weights_[i * kTaps + tap] = taps.weight(axis, tap);
      }
    }
  }

  HALOCONV_DEVICE Loaded load(const X* row) const {
    Loaded loaded;
#pragma unroll
    for (int i = 0; i < kPositions * kTaps; ++i) loaded.at[i] = ptx::load_input<Channels>(row + offsets_[i]);
    return loaded;
  }

  HALOCONV_DEVICE LineSums<Spec> sums(const Loaded& loaded, const X* row) const {
    LineSums<Spec> sums;
#pragma unroll
    for (int i = 0; i < kPositions * kTaps; ++i) {
      if (i % kTaps < counts_[i / kTaps]) add(sums, i / kTaps, weights_[i], loaded.at[i]);
    }
    if (!has_more_) return sums;
#pragma unroll
    for (int i = 0; i < kPositions; ++i) {
      if (counts_[i] <= kTaps) continue;
      const RowTaps taps(axis_, first_ + i);
#pragma unroll 1
      for (int tap = kTaps; tap < counts_[i]; ++tap) {
        const X* const from = row + taps.source(axis_, tap) * int(axis_.x_stride);
        add(sums, i, taps.weight(axis_, tap), ptx::load_input<Channels>(from));
      }
    }
    return sums;
  }

 private:
  HALOCONV_DEVICE static void add(LineSums<Spec>& sums, int position, Real weight, const Channels& values) {
#pragma unroll
    for (int j = 0; j < Spec::kChannels; ++j) {
      Real& sum = sums.at[position * Spec::kChannels + j];
      sum = ptx::fma(weight, ptx::widen(values.at[j]), sum);
    }
  }

  const Axis& axis_;
  int first_, counts_[kPositions];
  u32 offsets_[kPositions * kTaps];
  Real weights_[kPositions * kTaps];
  bool has_more_ = false;
};

// For upsampling by two and its gradient, along a contiguous row. Positions 2i and 2i + 1 of the longer row then lie on
// either side of position i of the shorter, so a thread's sources are one vector and its two neighbours.
template <class Spec>
class DoubledLine {
  using X = typename Spec::X;
  using Real = Accumulator<X>;
  static constexpr int kPositions = Spec::kPositions, kSources = Spec::kGradient ? 2 * kPositions : kPositions / 2;
  static constexpr int kTaps = Spec::kGradient ? 4 : 2;
  static constexpr bool kIsLinear = Spec::kMapping == kLinear;

 public:
  struct Loaded {
    Vector<X, kSources> own;
    X before, behind;
  };

  HALOCONV_DEVICE DoubledLine(const Axis& axis, int first)
      : first_(Spec::kGradient ? 2 * first : first / 2), last_(axis.x_size - 1) {
    if constexpr (!kIsLinear) return;
#pragma unroll
    for (int i = 0; i < kPositions * kTaps; ++i) {
      const int position = first + i / kTaps, source = first_ + source_of(i);
      const Real distance = Spec::kGradient
                                ? lesser<Real>(Between<Real>::place_of(axis, source), axis.size.value - 1) - position
                                : Between<Real>::place_of(axis, position) - source;
      weights_[i] = (i % kTaps < kTaps / 2) == bool(Spec::kGradient) ? 1 + distance : 1 - distance;
    }
  }

  // In front of the row, interpolation reads the second position with no weight, as PyTorch does.
  HALOCONV_DEVICE Loaded load(const X* row) const {
    const auto neighbour = [&](int at) {
      if (!kIsLinear || (Spec::kGradient && !within(at, last_ + 1))) return X{};
      return ptx::load_input<X>(row + u32(lesser(greater(at, -at), last_)));
    };
    return {ptx::load_input<Vector<X, kSources>>(row + u32(first_)), neighbour(first_ - 1),
            neighbour(first_ + kSources)};
  }

  HALOCONV_DEVICE LineSums<Spec> sums(const Loaded& loaded, const X*) const {
    const auto at = [&](int i) {
      return ptx::widen(i < 0 ? loaded.before : i < kSources ? loaded.own.at[i] : loaded.behind);
    };
    LineSums<Spec> sums;
#pragma unroll
    for (int i = 0; i < kPositions * kTaps; ++i) {
      Real& sum = sums.at[i / kTaps];
      sum = kIsLinear ? ptx::fma(weights_[i], at(source_of(i)), sum) : at(i / kTaps * 2) + at(i / kTaps * 2 + 1);
    }
    return sums;
  }

 private:
  // Of a position's tap, counted from the thread's first source.
  HALOCONV_DEVICE static constexpr int source_of(int i) {
    return (Spec::kGradient ? i / kTaps * 2 : (i / kTaps + 1) / 2) - 1 + i % kTaps;
  }

  int first_, last_;
  Real weights_[kPositions * kTaps];
};

}  // namespace haloconv::kernels::copy
