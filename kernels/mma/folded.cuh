#pragma once

#include "mma/filter.cuh"
#include "ptx/mma.cuh"

// Folded taps. A warp's squares lie one below the other in the image, so the fragment of one row of the patch serves
// every tap of a column of the filter: Rows + Taps - 1 reads take the place of Rows * Taps.
namespace haloconv::kernels::mma {

// The number in its tile of a pixel of this warp's square i. The tile's height is a multiple of Rows.
template <int Rows>
HALOCONV_DEVICE int folded_pixel(const Tile& tile, int i, int pixel) {
  const Divisor& width = tile.axes[kWidth].size;
  int stack = ptx::thread_index() / 32 * 16 + pixel;
  const int column = take_digit(stack, width);
  return (stack * Rows + i) * width.value + column;
}

// As Products. A run is one column of taps, and the next run's fragments are read while this one's last are multiplied.
template <class T, int Rows, int Columns, int Taps>
class FoldedProducts {
 public:
  float sums[Rows][2 * Columns][4] = {};

  HALOCONV_DEVICE void aim(const ForwardParams& p) {
    const int lane = ptx::thread_index() % 32, pixel = folded_pixel<Rows>(p.tile, 0, lane % 16);
    const Point point = point_in(p.tile, pixel < p.tile.pixels ? pixel : 0);
    lanes_pixel_ = ptx::here(offset_in_patch(p.tile, point) + lane / 16 * p.patch.piece_bytes);
    lanes_weights_ = ptx::here(p.filter_offset + lanes_place_in_step<16 * Columns>(lane));
    row_bytes_ = p.tile.axes[kWidth - 1].hop;
  }

  HALOCONV_DEVICE void begin(const ForwardParams& p, u32 stage, u32 lead, int runs) {
    patch_ = tap_ = stage + lead + lanes_pixel_;
    weights_ = stage + lanes_weights_;
    line_ = run_line(p, 0);
#pragma unroll
    for (int row = 0; row < kAhead; ++row) rows_[row] = read_row(tap_, row);
#pragma unroll
    for (int tap = 0; tap < Taps; ++tap) read_columns(tap);
    unread_ = runs - 1;
  }
  HALOCONV_DEVICE void advance(int runs) {
    runs = lesser(runs, unread_);
    unread_ -= runs;
#pragma unroll 1
    for (; runs > 0; --runs) multiply_run<true>();
  }
  HALOCONV_DEVICE void finish() {
    advance(unread_);
    multiply_run<false>();
  }

 private:
  static constexpr int kSpan = Rows + Taps - 1, kAhead = 2, kStepBytes = 32 * Columns * kPieceBytes;
  static_assert(kSpan % kAhead == 0);

  HALOCONV_DEVICE Words4 read_row(u32 tap, int row) const { return ptx::load_matrices<false>(tap + row * row_bytes_); }
  HALOCONV_DEVICE void read_columns(int tap) {
#pragma unroll
    for (int j = 0; j < Columns; ++j)
      columns_[tap][j] = ptx::load_matrices<false>(weights_ + tap * kStepBytes + 16 * j * kPieceBytes);
  }

  template <bool Continues>
  HALOCONV_DEVICE void multiply_run() {
    const u32 next_tap = Continues ? patch_ + ptx::load_shared<u32>(line_ += 8) : 0;
    weights_ += Taps * kStepBytes;
#pragma unroll
    for (int row = 0; row < kSpan; ++row) {
      Words4& fragment = rows_[row % kAhead];
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap) {
        const int i = row - tap;
        if (i < 0 || i >= Rows) continue;
#pragma unroll
        for (int j = 0; j < Columns; ++j) {
          ptx::mma(sums[i][2 * j], fragment, columns_[tap][j].at[0], columns_[tap][j].at[1], T{});
          ptx::mma(sums[i][2 * j + 1], fragment, columns_[tap][j].at[2], columns_[tap][j].at[3], T{});
        }
        if (Continues && i == Rows - 1) read_columns(tap);
      }
      if (row + kAhead < kSpan) fragment = read_row(tap_, row + kAhead);
      if (row + kAhead >= kSpan && Continues) fragment = read_row(next_tap, row + kAhead - kSpan);
    }
    tap_ = next_tap;
  }

  u32 lanes_pixel_, lanes_weights_, row_bytes_;
  u32 patch_, tap_, weights_, line_;
  Words4 rows_[kAhead] = {}, columns_[Taps][Columns] = {};
  int unread_ = 0;
};

}  // namespace haloconv::kernels::mma
