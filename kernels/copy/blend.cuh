#pragma once

#include "copy/maps.cuh"

namespace haloconv::kernels::copy {

// A copy in which each element is a weighted sum, taken in a fixed order: interpolation, and the gradient of a mapping.
// The sum is separable. A block first sums rows of x over the outer axes, into shared memory, and then along the row.
// Spec: X, Y; kMapping; kGradient; kOuter, the number of outer axes; kXVector and kXTurns, a thread's loads of one row;
// kYPositions and kYChannels, the elements of one store; kRowTaps, the taps along the row that most positions have.
template <class Spec>
struct Blend {
  using X = typename Spec::X;
  using Y = typename Spec::Y;
  using Real = Accumulator<X>;
  using Params = BlendParams;
  using AxisTaps = Taps<Spec::kMapping, bool(Spec::kGradient), Real>;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 4;

  // The block's rows of y, its positions along them, and the elements of a row of x that these read.
  struct Tile {
    int first_row, rows, first, positions, first_source, sources;

    HALOCONV_DEVICE explicit Tile(const Params& p) {
      int block = ptx::block_index();
      first = take_digit(block, p.segments) * p.segment;
      positions = lesser(p.segment, p.row.size.value - first);
      first_row = block * p.block_rows;
      rows = lesser(p.block_rows, p.rows - first_row);
      const Span span = AxisTaps::sources_of(p.row, first, first + positions - 1);
      first_source = span.begin * p.inner.size.value / Spec::kXVector * Spec::kXVector;
      sources = span.end * p.inner.size.value - first_source;
    }
  };

  // Shared memory holds each row's offset in y, and then its sums.
  HALOCONV_DEVICE static u32 y_offset_of(int row) { return ptx::shared_base() + row * sizeof(i64); }
  HALOCONV_DEVICE static u32 sum_of(const Params& p, int row, int element) {
    return y_offset_of(kThreads) + (row * p.pitch + element) * sizeof(Real);
  }

  // One thread's share of a row.
  class AcrossRows {
   public:
    HALOCONV_DEVICE static void run(const X* x, const Params& p, const Tile& tile) {
      int row = ptx::thread_index();
      const int lane = take_digit(row, p.lanes);
      if (row >= tile.rows) return;
      AcrossRows self;
      int number = tile.first_row + row;
      i64 y_offset = 0;
#pragma unroll
      for (int i = 0; i < Spec::kOuter; ++i) {
        const int position = take_digit(number, p.outer[i].size);
        self.taps_[i] = AxisTaps(p.outer[i], position);
        y_offset += position * p.outer[i].y_stride;
      }
      if (lane == 0) ptx::store_shared(y_offset_of(row), y_offset);

      const auto element_of = [&](int turn) { return (lane + turn * p.lanes.value) * kVector; };
#pragma unroll
      for (int turn = 0; turn < kLoads; ++turn) {
        int position = tile.first_source + element_of(turn);
        const int channel = take_digit(position, p.inner.size);
        const int offset = position * int(p.row.x_stride) + channel * int(p.inner.x_stride);
        self.offsets_[turn] = element_of(turn) < tile.sources ? offset : -1;
      }
      self.template add<Spec::kOuter - 1>(p, x, 1);
#pragma unroll
      for (int turn = 0; turn < kLoads; ++turn) {
#pragma unroll
        for (int part = 0; part < kVector / kPart; ++part) {
          ptx::store_shared(sum_of(p, row, element_of(turn) + part * kPart), self.sums_[turn][part]);
        }
      }
    }

   private:
    static constexpr int kVector = Spec::kXVector, kLoads = Spec::kXTurns;
    static constexpr int kPart = kVector * sizeof(Real) > 16 ? 16 / sizeof(Real) : kVector;

    // Over the taps of this outer axis and of the faster ones.
    template <int Index>
    HALOCONV_DEVICE void add(const Params& p, const X* x, Real weight) {
      if constexpr (Index >= 0) {
        const Axis& axis = p.outer[Index];
#pragma unroll 1
        for (int tap = 0; tap < taps_[Index].count(); ++tap) {
          add<Index - 1>(p, x + taps_[Index].source(axis, tap) * axis.x_stride,
                         weight * taps_[Index].weight(axis, tap));
        }
      } else {
        Vector<X, kVector> values[kLoads] = {};
#pragma unroll
        for (int turn = 0; turn < kLoads; ++turn) {
          if (offsets_[turn] >= 0) values[turn] = ptx::load_input<Vector<X, kVector>>(x + offsets_[turn]);
        }
#pragma unroll
        for (int turn = 0; turn < kLoads; ++turn) {
#pragma unroll
          for (int j = 0; j < kVector; ++j) {
            Real& sum = sums_[turn][j / kPart].at[j % kPart];
            sum = ptx::fma(weight, ptx::widen(values[turn].at[j]), sum);
          }
        }
      }
    }

    AxisTaps taps_[kOuterAxes];
    int offsets_[kLoads];  // Negative past the tile.
    Vector<Real, kPart> sums_[kLoads][kVector / kPart] = {};
  };

  // The taps of one position, which serve every row of the tile.
  class AlongRow {
   public:
    using Sums = Vector<Real, Spec::kYChannels>;

    HALOCONV_DEVICE void start(const Params& p, int position, int origin) {
      taps_ = AxisTaps(p.row, position), origin_ = origin;
#pragma unroll
      for (int tap = 0; tap < Spec::kRowTaps; ++tap) offsets_[tap] = offset(p, tap), weights_[tap] = weight(p, tap);
    }

    HALOCONV_DEVICE Sums sum(const Params& p, int row) const {
      Sums sums = {};
      const auto add = [&](int at, Real factor) {
        const Sums values = ptx::load_shared<Sums>(sum_of(p, row, at));
#pragma unroll
        for (int j = 0; j < Spec::kYChannels; ++j) sums.at[j] = ptx::fma(factor, values.at[j], sums.at[j]);
      };
#pragma unroll
      for (int tap = 0; tap < Spec::kRowTaps; ++tap) {
        if (tap < taps_.count()) add(offsets_[tap], weights_[tap]);
      }
      if constexpr (Spec::kGradient) {
#pragma unroll 1
        for (int tap = Spec::kRowTaps; tap < taps_.count(); ++tap) add(offset(p, tap), weight(p, tap));
      }
      return sums;
    }

   private:
    HALOCONV_DEVICE int offset(const Params& p, int tap) const {
      return taps_.source(p.row, tap) * p.inner.size.value + origin_;
    }
    HALOCONV_DEVICE Real weight(const Params& p, int tap) const { return taps_.weight(p.row, tap); }

    AxisTaps taps_;
    int origin_, offsets_[Spec::kRowTaps];
    Real weights_[Spec::kRowTaps];
  };

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Tile tile(p);
    AcrossRows::run(static_cast<const X*>(operands.image), p, tile);
    ptx::sync_block();

    constexpr int kVector = Spec::kYPositions * Spec::kYChannels;
    int first_row = ptx::thread_index();
    const int column = take_digit(first_row, p.columns);
    if (first_row >= p.row_step) return;
    const int elements = tile.positions * p.inner.size.value;
    for (int element = column * kVector; element < elements; element += p.columns.value * kVector) {
      int position = element;
      const int channel = take_digit(position, p.inner.size);
      position += tile.first;
      AlongRow along[Spec::kYPositions];
#pragma unroll
      for (int i = 0; i < Spec::kYPositions; ++i) along[i].start(p, position + i, channel - tile.first_source);
      Y* const y = static_cast<Y*>(operands.output) + position * p.row.y_stride + channel * p.inner.y_stride;
#pragma unroll 4
      for (int row = first_row; row < tile.rows; row += p.row_step) {
        Vector<Y, kVector> values;
#pragma unroll
        for (int i = 0; i < Spec::kYPositions; ++i) {
          const auto sums = along[i].sum(p, row);
#pragma unroll
          for (int j = 0; j < Spec::kYChannels; ++j) values.at[i * Spec::kYChannels + j] = ptx::narrow(sums.at[j], Y{});
        }
        ptx::store_global(y + ptx::load_shared<i64>(y_offset_of(row)), values);
      }
    }
  }
};

}  // namespace haloconv::kernels::copy
