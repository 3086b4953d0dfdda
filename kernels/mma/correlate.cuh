#pragma once

#include "mma/brick.cuh"
#include "mma/pipeline.cuh"

namespace haloconv::kernels::mma {

// Rows are units of x, columns are channels of y, and a step sums over 32 bytes of pixels. ldmatrix transposes 16-bit
// operands; for tf32 each lane reads two adjacent channels of two pixels.
template <class T, int Rows>
struct PixelReader {
  static constexpr bool kWide = sizeof(T) == 4;
  static constexpr int kStepPixels = 32 / sizeof(T), kWindowPieces = sizeof(T), kLanePixels = kWide ? 2 : 1;

  const CorrelateParams& p;
  u32 units[Rows];
  Bounds bounds;
  u32 x, y, line;
  u32 codes[kLanePixels], pixels[kLanePixels], inside[kLanePixels];

  // A pixel's code has its place in y's patch, and its slot in x's.
  HALOCONV_DEVICE void write_table(int threads) const {
#pragma unroll 1
    for (int pixel = ptx::thread_index(); pixel < p.tile.pixels; pixel += threads) {
      const Point point = point_in(p.tile, pixel);
      u32 code = u32(offset_in_patch(p.tile, point)) / kPieceBytes << kSlotShift;
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) code += point.at[axis] << p.y.axes[axis].field;
      ptx::store_shared(ptx::shared_base() + p.pixel_table + 4 * pixel, code);
    }
    if (ptx::thread_index() == 0) ptx::store_shared(ptx::shared_base() + p.zeros, Words4{});
  }

  HALOCONV_DEVICE void aim(int first_unit) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      int window = first_unit + i;
      const Point tap = take_tap(window, p.bricks.inner_taps);
      units[i] = lesser(window, p.bricks.windows - 1) * kWindowPieces * p.x.piece_bytes;
#pragma unroll
      for (int axis = 1; axis < kAxes; ++axis) units[i] += tap.at[axis] * p.tile.axes[axis].tap_hop;
    }
  }

  HALOCONV_DEVICE void open(u32 stage, int lead, const Bounds& y_bounds, int first_column) {
    const int lane = ptx::thread_index() % 32, within_piece = kWide ? lane / 4 % 2 * 8 : 0;
    const int x_piece = kWide ? lane / 8 : lane / 8 % 2, x_pixel = kWide ? lane % 4 : lane / 16 * 8 + lane % 8;
    const int y_piece = kWide ? lane / 8 : lane / 16, y_pixel = kWide ? lane % 4 : lane % 16;
    bounds = y_bounds;
    x = stage + p.x.offset + x_piece * p.x.piece_bytes + lead * kPieceBytes + within_piece;
    y = stage + p.y.offset + (first_column * kWindowPieces + y_piece) * p.y.piece_bytes +
        (y_pixel - kStepPixels) * kPieceBytes + within_piece;
    line = ptx::shared_base() + p.pixel_table + 4 * x_pixel;
    read_codes();
  }

  // Where y has no pixel, x reads zeros too: zero times a NaN would spread it to taps that never see it.
  HALOCONV_DEVICE void next() {
#pragma unroll
    for (int i = 0; i < kLanePixels; ++i) {
      inside[i] = ptx::here(bounds.hold(codes[i], p.y.guards));
      pixels[i] = inside[i] ? x + (codes[i] >> kSlotShift) * kPieceBytes : ptx::shared_base() + p.zeros;
    }
    line += 4 * kStepPixels;
    y += kStepPixels * kPieceBytes;
    read_codes();
  }

  HALOCONV_DEVICE Words4 row(int i) const {
    if constexpr (kWide) {
      const Words2 near = ptx::load_shared<Words2>(pixels[0] + inside[0] * units[i]);
      const Words2 far = ptx::load_shared<Words2>(pixels[1] + inside[1] * units[i]);
      return {near.at[0], near.at[1], far.at[0], far.at[1]};
    } else {
      return ptx::load_matrices<true>(pixels[0] + inside[0] * units[i]);
    }
  }
  HALOCONV_DEVICE Words4 column(int j) const {
    const u32 from = y + j * kWindowPieces * p.y.piece_bytes;
    if constexpr (kWide) {
      const Words2 near = ptx::load_shared<Words2>(from), far = ptx::load_shared<Words2>(from + 4 * kPieceBytes);
      return {near.at[0], far.at[0], near.at[1], far.at[1]};
    } else {
      return ptx::load_matrices<true>(from);
    }
  }

  // The channel, among 16, that a row or column of a product stands for.
  HALOCONV_DEVICE static constexpr int channel_of(int half, int index) {
    return kWide ? 2 * index + half : 8 * half + index;
  }

  HALOCONV_DEVICE void read_codes() {
#pragma unroll
    for (int i = 0; i < kLanePixels; ++i) codes[i] = ptx::load_shared<u32>(line + 16 * i);
  }
};

// The weight gradient. A block sums one brick over its share of the tiles, and leaves it in the scratch.
// Spec: T; kWarps, in teams of four that share channels of y; a warp's kRows units by kColumns sixteens of those
// channels; kBlocks; kReadingX, kReadingY.
template <class Spec>
struct Correlate {
  using T = typename Spec::T;
  using Params = CorrelateParams;
  static constexpr int kThreads = 32 * Spec::kWarps, kMinBlocks = Spec::kBlocks;
  static constexpr int kRows = Spec::kRows, kColumns = Spec::kColumns;
  static constexpr int kUnits = 4 * kRows, kChannels = Spec::kWarps / 4 * 16 * kColumns;
  using LoadX = PatchLoad<T, Spec::kReadingX, kThreads, held_registers(8 * kRows * kColumns)>;
  using LoadY = PatchLoad<T, Spec::kReadingY, kThreads, held_registers(8 * kRows * kColumns)>;
  using Reader = PixelReader<T, kRows>;
  using Sums = float[kRows][2 * kColumns][4];

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const Bricks& bricks = p.bricks;
    int worker = ptx::block_index();
    const Brick brick(bricks, take_digit(worker, bricks.count));
    const int x_first = brick.group * bricks.x_channels, y_first = brick.group * bricks.y_channels;
    Products<T, kRows, kColumns, Reader> products{{p}};
    LoadX::write_table(p.x);
    LoadY::write_table(p.y);
    products.reader.write_table(kThreads);
    products.reader.aim(first_unit());
    ptx::sync_block();

    int tile = worker, lead = 0, links = 0;
    Bounds bounds;
    const auto fill = [&](u32 stage) {
      Point x, y;
      int rest = tile;
#pragma unroll
      for (int axis = kWidth; axis >= 0; --axis) {
        const Tile::Axis& a = p.tile.axes[axis];
        y.at[axis] = take_digit(rest, a.count) * a.size.value;
        x.at[axis] = y.at[axis] * a.stride + brick.tap.at[axis] * a.dilation - a.pad;
      }
      tile += bricks.workers;
      lead = LoadX::lead(x);
      bounds = Bounds(p.y, y);
      const int x_channel = x_first + brick.x_block * 16 * bricks.windows,
                y_channel = y_first + brick.y_block * kChannels;
      load_beside(LoadX(p.x, operands.image, x, x_channel, x_first + bricks.x_channels, stage), products, p.stages);
      load_beside(LoadY(p.y, operands.other, y, y_channel, y_first + bricks.y_channels, stage), products, p.stages);
    };
    const auto begin = [&](u32 stage) {
      products.reader.open(stage, lead, bounds, first_column());
      products.begin(p.tile.pixels / Reader::kStepPixels);
    };
    const int count = ceil_div(p.tiles - worker, bricks.workers);
    const auto finish = [&](int stage) {
      products.finish();
      if (++links < p.chain && stage + 1 < count) return;
      set_aside(products.sums, static_cast<float*>(operands.scratch), stage >= p.chain);
      links = 0;
    };
    run_stages(p.stages, count, fill, begin, finish);
  }

 private:
  HALOCONV_DEVICE static int first_unit() { return ptx::thread_index() / 32 % 4 * kRows; }
  HALOCONV_DEVICE static int first_column() { return ptx::thread_index() / 128 * kColumns; }

  // Tensor cores round their sums toward zero, so long chains drift. The ordinary adder joins short ones.
  HALOCONV_DEVICE static void set_aside(Sums& sums, float* scratch, bool adds) {
    const int lane = ptx::here(ptx::thread_index()) % 32;
    const int y = 16 * first_column() + Reader::channel_of(0, lane % 4 * 2);
    float* const mine =
        scratch + ((ptx::block_index() * kChannels + y) * kUnits + first_unit()) * 16 + Reader::channel_of(0, lane / 4);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const auto place = [&](int j, int value) {
        const int column = j / 2 * 16 + Reader::channel_of(j % 2, value % 2);
        return mine + (column * kUnits + i) * 16 + Reader::channel_of(value / 2, 0);
      };
      if (adds) {
#pragma unroll
        for (int n = 0; n < 8 * kColumns; ++n) sums[i][n / 4][n % 4] += ptx::load_global<float>(place(n / 4, n % 4));
      }
#pragma unroll
      for (int n = 0; n < 8 * kColumns; ++n) {
        ptx::store_global(place(n / 4, n % 4), sums[i][n / 4][n % 4]);
        sums[i][n / 4][n % 4] = 0;
      }
    }
  }
};

}  // namespace haloconv::kernels::mma
