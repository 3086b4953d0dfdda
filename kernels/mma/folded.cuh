#pragma once

#include "mma/warp_tile.cuh"
#include "winograd/f23.cuh"

// A warp's squares lie one below the other in the image, and it takes the filter a column at a time. The next column's
// fragments are read while this one's last are multiplied.
namespace haloconv::kernels::mma {

template <class Spec>
class ColumnReader {
  using Weights = StepWeights<Spec::shape().consumers.columns>;

 public:
  struct Lane {
    u32 pixel, weights, row_bytes;

    HALOCONV_DEVICE explicit Lane(const ForwardParams& p)
        : pixel(lanes_place_in_patch<Spec>(p, 0)),
          weights(Weights::lanes_place()),
          row_bytes(p.tile.axes[kWidth - 1].hop) {}
  };

  HALOCONV_DEVICE ColumnReader(const Lane& lane, const Stage& stage)
      : patch_(stage.patch + lane.pixel),
        tap_(patch_),
        weights_(stage.weights + lane.weights),
        line_(stage.table),
        row_bytes_(lane.row_bytes) {}

  // Calls multiply(continues, reader, next reader) for each column of each run.
  template <class Multiply>
  HALOCONV_DEVICE void for_each_column(int runs, const Multiply& multiply) {
    const auto take_run = [&](bool continues) {
#pragma unroll
      for (int column = 1; column <= kRunColumns; ++column) {
        ColumnReader next = *this;
        next.weights_ += Spec::shape().run_rows * Weights::kBytes;
        next.column_ = column % kRunColumns * Spec::shape().input.slot_bytes;
        if (column == kRunColumns && continues) next.tap_ = patch_ + ptx::load_shared<u32>(next.line_ += kRunLineBytes);
        multiply(column < kRunColumns || continues, *this, next);
        *this = next;
      }
    };
#pragma unroll 1
    for (; runs > 1; --runs) take_run(true);
    take_run(false);
  }

  HALOCONV_DEVICE Words4 row(int row) const { return ptx::load_matrices<false>(tap_ + row * row_bytes_ + column_); }
  template <int Columns>
  HALOCONV_DEVICE void read(Words4 (&columns)[Columns], int step) const {
#pragma unroll
    for (int j = 0; j < Columns; ++j) columns[j] = Weights::column(weights_, step, j);
  }

 private:
  static constexpr int kRunColumns = Spec::shape().run_columns;
  u32 patch_, tap_, weights_, line_, row_bytes_, column_ = 0;
};

// Folded taps. The fragment of one row of the patch serves every tap of the column: Rows + Taps - 1 reads take the
// place of Rows * Taps.
template <class Spec>
class FoldedTile {
  static constexpr int kRows = Spec::shape().consumers.rows, kColumns = Spec::shape().consumers.columns;
  static constexpr int kTaps = Spec::shape().run_rows, kSpan = kRows + kTaps - 1, kAhead = 2;
  static_assert(kSpan % kAhead == 0);
  using Reader = ColumnReader<Spec>;

 public:
  using Sums = float[kRows][2 * kColumns][4];

  HALOCONV_DEVICE explicit FoldedTile(const ForwardParams& p) : lane_(p) {}

  HALOCONV_DEVICE void add(Sums& sums, const Stage& stage) const {
    Reader reader(lane_, stage);
    Fragments fragments;
#pragma unroll
    for (int row = 0; row < kAhead; ++row) fragments.rows[row] = reader.row(row);
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) reader.read(fragments.columns[tap], tap);
    reader.for_each_column(stage.runs, [&](bool continues, const Reader& now, const Reader& next) {
      multiply(sums, fragments, continues, now, next);
    });
  }
  HALOCONV_DEVICE static float result(const Sums& sums, int i, int j, int element) { return sums[i][j][element]; }

 private:
  struct Fragments {
    Words4 rows[kAhead], columns[kTaps][kColumns];
  };

  HALOCONV_DEVICE static void multiply(Sums& sums, Fragments& fragments, bool continues, const Reader& reader,
                                       const Reader& next) {
#pragma unroll
    for (int row = 0; row < kSpan; ++row) {
      Words4& fragment = fragments.rows[row % kAhead];
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        const int i = row - tap;
        if (i < 0 || i >= kRows) continue;
#pragma unroll
        for (int j = 0; j < kColumns; ++j)
          multiply_square<typename Spec::T>(sums[i][2 * j], sums[i][2 * j + 1], fragment, fragments.columns[tap][j]);
        if (continues && i == kRows - 1) next.read(fragments.columns[tap], tap);
      }
      if (row + kAhead < kSpan) fragment = reader.row(row + kAhead);
      if (row + kAhead >= kSpan && continues) fragment = next.row(row + kAhead - kSpan);
    }
  }

  typename Reader::Lane lane_;
};

// Winograd's F(2,3) down the column. The rows' fragments are added in registers, and each term has its own sums.
template <class Spec>
class WinogradTile {
  using T = typename Spec::T;
  static constexpr int kPairs = Spec::shape().consumers.rows / 2, kColumns = Spec::shape().consumers.columns;
  static constexpr int kSpan = 2 * kPairs + 2;
  using Reader = ColumnReader<Spec>;

 public:
  using Sums = float[kPairs][kWinogradTerms][2 * kColumns][4];

  HALOCONV_DEVICE explicit WinogradTile(const ForwardParams& p) : lane_(p) {}

  HALOCONV_DEVICE void add(Sums& sums, const Stage& stage) const {
    Reader reader(lane_, stage);
    Fragments fragments;
#pragma unroll
    for (int row = 0; row < kSpan; ++row) fragments.rows[row] = reader.row(row);
#pragma unroll
    for (int term = 0; term < kWinogradTerms; ++term) reader.read(fragments.columns[term], term);
    reader.for_each_column(stage.runs, [&](bool continues, const Reader&, const Reader& next) {
      multiply(sums, fragments, continues, next);
    });
  }

  HALOCONV_DEVICE static float result(const Sums& sums, int i, int j, int element) {
    const auto m = [&](int term) { return sums[i / 2][term][j][element]; };
    return i % 2 == 0 ? m(1) + m(0) + m(2) : m(1) - m(0) + m(3);
  }

 private:
  struct Fragments {
    Words4 rows[kSpan], columns[kWinogradTerms][kColumns];
  };

  HALOCONV_DEVICE static void multiply(Sums& sums, Fragments& fragments, bool continues, const Reader& next) {
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const bool is_last = pair == kPairs - 1;
#pragma unroll
      for (int term = 0; term < kWinogradTerms; ++term) {
        const winograd::Inputs inputs = winograd::inputs_of(term);
        const Words4 &first = fragments.rows[2 * pair + inputs.first],
                     &second = fragments.rows[2 * pair + inputs.second];
        const u32 signs = ptx::narrow_pair(inputs.sign, inputs.sign, T{});
        Words4 rows;
#pragma unroll
        for (int i = 0; i < 4; ++i) rows.at[i] = ptx::fma_pairs(second.at[i], signs, first.at[i], T{});
#pragma unroll
        for (int j = 0; j < kColumns; ++j)
          multiply_square<T>(sums[pair][term][2 * j], sums[pair][term][2 * j + 1], rows, fragments.columns[term][j]);
        if (continues && is_last) next.read(fragments.columns[term], term);
      }
#pragma unroll
      for (int row = 2 * pair; continues && row < (is_last ? kSpan : 2 * pair + 2); ++row)
        fragments.rows[row] = next.row(row);
    }
  }

  typename Reader::Lane lane_;
};

}  // namespace haloconv::kernels::mma
