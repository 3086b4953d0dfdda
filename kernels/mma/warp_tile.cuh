#pragma once

#include "mma/filter.cuh"
#include "mma/products.cuh"
#include "mma/tile.cuh"

// A consumer's share of a forward tile, with pixels as rows and output channels as columns. Each kind provides
//   Sums, which start as zero;  add(sums, stage);  and result(sums, square, eight columns, element)
namespace haloconv::kernels::mma {

struct Stage {
  u32 patch, weights, table;
  int runs;
};

// The number in its tile of a pixel of a warp's square. Where taps are folded, the squares lie one below the other.
template <class Spec>
HALOCONV_DEVICE int pixel_of(const Tile& tile, int warp, int square, int pixel) {
  constexpr int kRows = Spec::shape().consumers.rows;
  if constexpr (Spec::shape().folding == kUnfolded) return (warp * kRows + square) * 16 + pixel;
  return stacked_pixel<kRows>(tile, 16 * warp + pixel, square);
}

// Where in a patch a lane points ldmatrix. A thread gets rows r and r + 8, which for stores in pairs must be adjacent
// pixels. From r = 4 the odd one comes first, so that the eight rows of a matrix lie in different banks.
template <class Spec>
HALOCONV_DEVICE u32 lanes_place_in_patch(const ForwardParams& p, int square) {
  const int lane = ptx::thread_index() % 32, row = lane % 16;
  const int within_square = Spec::shape().output.pixel_vector == 2 ? row % 8 * 2 + (row / 8 + row / 4) % 2 : row;
  const int pixel = pixel_of<Spec>(p.tile, ptx::thread_index() / 32, square, within_square);
  const Point point = point_in(p.tile, pixel < p.tile.pixels ? pixel : 0);
  return ptx::here(offset_in_patch(p.tile, point) + lane / 16 * p.patch.piece_bytes);
}

// And in the weights of a step.
template <int Columns>
struct StepWeights {
  static constexpr int kBytes = 32 * Columns * kPieceBytes;

  HALOCONV_DEVICE static u32 lanes_place() {
    const int lane = ptx::thread_index() % 32;
    return ptx::here((lane / 8 % 2 * 16 * Columns + lane / 16 * 8 + lane % 8) * kPieceBytes);
  }
  HALOCONV_DEVICE static Words4 column(u32 weights, int step, int j) {
    return ptx::load_matrices<false>(weights + step * kBytes + 16 * j * kPieceBytes);
  }
};

// The steps of a run are adjacent taps of one or more rows of the filter.
template <class Spec>
class PlainTile {
  static constexpr int kRows = Spec::shape().consumers.rows, kColumns = Spec::shape().consumers.columns;
  using Weights = StepWeights<kColumns>;

 public:
  using Sums = float[kRows][2 * kColumns][4];

  HALOCONV_DEVICE explicit PlainTile(const ForwardParams& p)
      : lanes_weights_(Weights::lanes_place()), row_bytes_(p.tile.axes[kWidth - 1].tap_hop) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) pixels_[i] = lanes_place_in_patch<Spec>(p, i);
  }

  HALOCONV_DEVICE void add(Sums& sums, const Stage& stage) const {
    const Reader reader{pixels_, row_bytes_, stage.patch, stage.weights + lanes_weights_ - Reader::kRunBytes,
                        stage.table};
    Products<typename Spec::T, kRows, kColumns, Reader>(sums, reader).add(stage.runs);
  }
  HALOCONV_DEVICE static float result(const Sums& sums, int i, int j, int element) { return sums[i][j][element]; }

 private:
  struct Reader {
    static constexpr int kRun = Spec::shape().run(), kUnroll = 1, kRunBytes = kRun * Weights::kBytes;
    static constexpr int kSlotBytes = Spec::shape().input.slot_bytes, kRowTaps = Spec::shape().run_columns;
    const u32 (&pixels)[kRows];
    u32 row_bytes, patch, weights, line, tap = 0, next_tap = 0;

    HALOCONV_DEVICE void next() {
      tap = patch + next_tap;
      next_tap = ptx::load_shared<u32>(line += kRunLineBytes);
      weights += kRunBytes;
    }
    HALOCONV_DEVICE Words4 row(int i, int step) const {
      return ptx::load_matrices<false>(pixels[i] + (tap + step / kRowTaps * row_bytes) + step % kRowTaps * kSlotBytes);
    }
    HALOCONV_DEVICE Words4 column(int j, int step) const { return Weights::column(weights, step, j); }
  };

  u32 pixels_[kRows], lanes_weights_, row_bytes_;
};

}  // namespace haloconv::kernels::mma
