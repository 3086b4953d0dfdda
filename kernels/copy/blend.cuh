#pragma once

#include "copy/lines.cuh"

namespace haloconv::kernels::copy {

// A copy in which each element is a weighted sum, taken in a fixed order: interpolation, and the gradient of a mapping.
// A thread has kPositions of a row or kChannels of one position, and walks a band of the outer axis kBanded.
// Spec: X, Y; kMapping; kGradient; kOuter, the number of outer axes; kMapped, a bit for each that has a map;
// kRowMapped, kDoubled and kRowTaps, for the row; kBatch, the rows in flight; kShares, whether rows of y share their
// sources.
template <class Spec>
class Blend {
 public:
  using Params = BlendParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = Spec::kBlocks;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    int number = ptx::block_index() * kThreads + ptx::thread_index();
    if (number >= p.threads) return;
    const int channel = take_digit(number, p.vectors) * Spec::kChannels;
    const int position = take_digit(number, p.slots) * Spec::kPositions;
    const Blend self(operands, p, channel, position, number);
    if constexpr (!Spec::kShares) {
      self.gather();
    } else if constexpr (Spec::kGradient) {
      self.collect();
    } else {
      self.interpolate();
    }
  }

 private:
  using X = typename Spec::X;
  using Y = typename Spec::Y;
  using Real = Accumulator<X>;
  using Sums = LineSums<Spec>;
  using Line = If<Spec::kDoubled, DoubledLine<Spec>, GatheredLine<Spec>>;
  using BandTaps = TapsOf<Spec, bool(Spec::kMapped >> Spec::kBanded & 1)>;
  static constexpr int kBatch = Spec::kBatch;

  // Rows of x along the banded axis, and the sums that they go to.
  struct Batch {
    int sources[kBatch];  // Negative for none.
    Real weights[kBatch];
    Sums sums[kBatch];
  };

  HALOCONV_DEVICE Blend(const Operands& operands, const Params& p, int channel, int position, int number)
      : p_(p),
        axis_(p.outer[Spec::kBanded]),
        x_(static_cast<const X*>(operands.image) + channel * p.inner.x_stride),
        y_(static_cast<Y*>(operands.output) + channel * p.inner.y_stride + position * p.row.y_stride),
        line_(p.row, position) {
#pragma unroll
    for (int i = 0; i < Spec::kOuter; ++i) {
      const int at = take_digit(number, i == Spec::kBanded ? p.bands : p.outer[i].size);
      if (i == Spec::kBanded) {
        begin_ = at * p.band, end_ = lesser(begin_ + p.band, axis_.size.value);
        continue;
      }
      y_ += at * p.outer[i].y_stride;
      if (has_taps(i)) taps_[i] = TapsOf<Spec>(p.outer[i], at);
      if (!has_taps(i)) x_ += at * p.outer[i].x_stride;
    }
    x_ = pinned(x_), y_ = pinned(y_);
  }

  // Each row of y sums its own sources.
  HALOCONV_DEVICE void gather() const {
#pragma unroll 1
    for (int first = begin_; first < end_; first += kBatch) {
      BandTaps taps[kBatch];
      int most = 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        taps[i] = BandTaps(axis_, lesser(first + i, end_ - 1));
        most = greater(most, taps[i].count());
      }
      Batch batch;
#pragma unroll 1
      for (int tap = 0; tap < most; ++tap) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          batch.sources[i] = tap < taps[i].count() ? taps[i].source(axis_, tap) : -1;
          batch.weights[i] = taps[i].weight(axis_, tap);
        }
        add(batch, x_, 1);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < end_) store(first + i, batch.sums[i]);
      }
    }
  }

  // Linear upsampling. Each row of x is read once, and then the rows of y between it and the one before are written.
  HALOCONV_DEVICE void interpolate() const {
    int position = begin_;
    Between<Real> at(axis_, position, axis_.x_size);
    Sums before;
    walk(at.below, Between<Real>(axis_, end_ - 1, axis_.x_size).below + 2, [&](int source, const Sums& row) {
#pragma unroll 1
      for (; position < end_ && at.below < source; at = Between<Real>(axis_, ++position, axis_.x_size)) {
        Sums sums;
        sums.add(1 - at.fraction, before), sums.add(at.fraction, row);
        store(position, sums);
      }
      before = row;
    });
  }

  // Its gradient. Each row of x is read once, and added to the two rows of y that it lies between.
  HALOCONV_DEVICE void collect() const {
    int position = begin_ - 1;
    Sums below, above;
    const auto finish_up_to = [&](int last) {
#pragma unroll 1
      for (; position < last; ++position, below = above, above = {}) {
        if (position >= begin_) store(position, below);
      }
    };
    const int first = BandTaps::first_reaching(axis_, begin_ - 1), size = axis_.size.value;
    walk(first, BandTaps::first_reaching(axis_, end_), [&](int source, const Sums& row) {
      const Between<Real> at(axis_, source, size);
      finish_up_to(at.below);
      below.add(at.below == size - 1 ? 1 : 1 - at.fraction, row), above.add(at.fraction, row);
    });
    finish_up_to(end_);
  }

  // Calls visit(source, sums) for these rows of x. Past the last comes the last again.
  template <class Visit>
  HALOCONV_DEVICE void walk(int begin, int end, const Visit& visit) const {
#pragma unroll 1
    for (int first = begin; first < end; first += kBatch) {
      Batch batch;
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        batch.sources[i] = first + i < end ? lesser(first + i, axis_.x_size - 1) : -1, batch.weights[i] = 1;
      add(batch, x_, 1);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < end) visit(first + i, batch.sums[i]);
      }
    }
  }

  HALOCONV_DEVICE static constexpr bool has_taps(int axis) {
    return axis != Spec::kBanded && Spec::kMapped >> axis & 1;
  }

  // Over the taps of this outer axis and of the faster ones.
  template <int Index = Spec::kOuter - 1>
  HALOCONV_DEVICE void add(Batch& batch, const X* x, Real weight) const {
    if constexpr (Index < 0) {
      const X* rows[kBatch];
      typename Line::Loaded loaded[kBatch];
      // A row that is not wanted is read all the same, since a branch would hold back the loads behind it.
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        rows[i] = pinned(x + u32(greater(batch.sources[i], 0)) * u64(axis_.x_stride));
        loaded[i] = line_.load(rows[i]);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Sums sums = line_.sums(loaded[i], rows[i]);
        if (batch.sources[i] >= 0) batch.sums[i].add(weight * batch.weights[i], sums);
      }
    } else if constexpr (has_taps(Index)) {
      const Axis& axis = p_.outer[Index];
#pragma unroll 1
      for (int tap = 0; tap < taps_[Index].count(); ++tap) {
        add<Index - 1>(batch, pinned(x + taps_[Index].source(axis, tap) * axis.x_stride),
                       weight * taps_[Index].weight(axis, tap));
      }
    } else {
      add<Index - 1>(batch, x, weight);
    }
  }

  HALOCONV_DEVICE void store(int position, const Sums& sums) const {
    Vector<Y, Sums::kCount> values;
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) values.at[i] = ptx::narrow(sums.at[i], Y{});
    ptx::store_global(y_ + u32(position) * u64(axis_.y_stride), values);
  }

  const Params& p_;
  const Axis& axis_;
  const X* x_;
  Y* y_;
  Line line_;
  TapsOf<Spec> taps_[kOuterAxes];
  int begin_, end_;
};

}  // namespace haloconv::kernels::copy
