#pragma once

#include "mma/dw_tile.cuh"
#include "mma/pipeline.cuh"

namespace haloconv::kernels::mma {

// Rows are units of x, columns are channels of y, and a step sums over 32 bytes of pixels. ldmatrix transposes 16-bit
// operands; for tf32 each lane reads two adjacent channels of two pixels.
template <class T, int Rows>
struct PixelReader {
  static constexpr bool kWide = sizeof(T) == 4;
  static constexpr int kStepPixels = 32 / sizeof(T), kWindowPieces = sizeof(T), kLanePixels = kWide ? 2 : 1;

  static constexpr int kRun = 1, kUnroll = 2;

  const WgradParams& p;
  u32 units[Rows], lanes_y, lanes_line;
  u32 y, line;
  Words2 places[kLanePixels], next_places[kLanePixels];

  // A pixel's code has its coordinates in y's patch, and its offset in x's.
  HALOCONV_DEVICE void write_table(int threads) const {
#pragma unroll 1
    for (int pixel = ptx::thread_index(); pixel < p.tile.pixels; pixel += threads) {
      const Point point = point_in(p.tile, pixel);
      u32 code = u32(offset_in_patch(p.tile, point)) << kOffsetShift;
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) code += point.at[axis] << p.y.axes[axis].field;
      ptx::store_shared(ptx::shared_base() + p.pixel_table + 4 * pixel, code);
    }
    if (ptx::thread_index() == 0) ptx::store_shared(ptx::shared_base() + p.zeros, Words4{});
  }

  // Gives each pixel of a stage its address in x's patch, and a factor for the units' offsets. Where y has no pixel, x
  // reads zeros too: zero times a NaN would spread it to taps that never see it.
  HALOCONV_DEVICE void write_places(u32 stage, u32 lead, const Window& y_window, int threads) const {
#pragma unroll 1
    for (int pixel = ptx::thread_index(); pixel < p.tile.pixels; pixel += threads) {
      const u32 code = ptx::load_shared<u32>(ptx::shared_base() + p.pixel_table + 4 * pixel);
      const bool inside = y_window.holds(code, p.y.guards);
      const u32 address = inside ? stage + lead + (code >> kOffsetShift) : ptx::shared_base() + p.zeros;
      ptx::store_shared(stage + p.places + 8 * pixel, Words2{address, inside});
    }
  }

  HALOCONV_DEVICE void aim(int first_unit, int first_column) {
    const int lane = ptx::thread_index() % 32, within_piece = kWide ? lane / 4 % 2 * 8 : 0;
    const int x_piece = kWide ? lane / 8 : lane / 8 % 2, x_pixel = kWide ? lane % 4 : lane / 16 * 8 + lane % 8;
    const int y_piece = kWide ? lane / 8 : lane / 16, y_pixel = kWide ? lane % 4 : lane % 16;
    lanes_y = ptx::here(p.y.offset + (first_column * kWindowPieces + y_piece) * p.y.piece_bytes +
                        y_pixel * kPieceBytes + within_piece);
    lanes_line = ptx::here(p.places + 8 * x_pixel);
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      int window = first_unit + i;
      const Point tap = take_tap(window, p.dw_tiles.inner_taps);
      int offset = (lesser(window, p.dw_tiles.windows - 1) * kWindowPieces + x_piece) * p.x.piece_bytes + within_piece;
#pragma unroll
      for (int axis = 1; axis < kAxes; ++axis) offset += tap.at[axis] * p.tile.axes[axis].tap_hop;
      units[i] = ptx::here(offset);
    }
  }

  HALOCONV_DEVICE void open(u32 stage) {
    y = stage + lanes_y - kStepPixels * kPieceBytes;
    line = stage + lanes_line;
    read_places();
  }
  HALOCONV_DEVICE void next() {
#pragma unroll
    for (int i = 0; i < kLanePixels; ++i) places[i] = next_places[i];
    line += 8 * kStepPixels;
    y += kStepPixels * kPieceBytes;
    read_places();
  }

  HALOCONV_DEVICE Words4 row(int i, int) const {
    if constexpr (kWide) {
      const Words2 near = ptx::load_shared<Words2>(places[0].at[0] + places[0].at[1] * units[i]);
      const Words2 far = ptx::load_shared<Words2>(places[1].at[0] + places[1].at[1] * units[i]);
      return {near.at[0], near.at[1], far.at[0], far.at[1]};
    } else {
      return ptx::load_matrices<true>(places[0].at[0] + places[0].at[1] * units[i]);
    }
  }
  HALOCONV_DEVICE Words4 column(int j, int) const {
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

  HALOCONV_DEVICE void read_places() {
#pragma unroll
    for (int i = 0; i < kLanePixels; ++i) next_places[i] = ptx::load_shared<Words2>(line + 32 * i);
  }
};

// The weight gradient. A block sums one dw tile over its share of the tiles, and leaves it in the scratch.
// Spec: T; kWarps, in teams of four that share channels of y; a warp's kRows units by kColumns sixteens of those
// channels; kBlocks; kReadingX, kReadingY.
template <class Spec>
struct Wgrad {
  using T = typename Spec::T;
  using Params = WgradParams;
  static constexpr int kThreads = 32 * Spec::kWarps, kMinBlocks = Spec::kBlocks;
  static constexpr int kRows = Spec::kRows, kColumns = Spec::kColumns;
  static constexpr int kChannels = Spec::kWarps / 4 * 16 * kColumns;
  using LoadX = PatchLoad<T, Spec::kReadingX, kThreads, held_registers(8 * kRows * kColumns, HALOCONV_ARCH)>;
  using LoadY = PatchLoad<T, Spec::kReadingY, kThreads, held_registers(8 * kRows * kColumns, HALOCONV_ARCH)>;
  using Reader = PixelReader<T, kRows>;
  using Sums = float[kRows][2 * kColumns][4];
  struct Order {
    Window window, more;  // Of x and of y.
  };

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const DwTiles& dw_tiles = p.dw_tiles;
    int split = ptx::block_index();
    const DwTile dw_tile(dw_tiles, take_digit(split, dw_tiles.count));
    const int x_channel = dw_tile.x_block * 16 * dw_tiles.windows, y_channel = dw_tile.y_block * kChannels;
    Products<T, kRows, kColumns, Reader> products{{p}};
    LoadX::write_table(p.x);
    LoadY::write_table(p.y);
    LoadX load_x(p.x, operands.image);
    LoadY load_y(p.y, operands.other);
    products.reader.write_table(kThreads);
    products.reader.aim(first_unit(), first_column());

    const auto order = [&](int stage) {
      Point x, y;
      int tile = split + stage * dw_tiles.splits;
#pragma unroll
      for (int axis = kWidth; axis >= 0; --axis) {
        const Tile::Axis& a = p.tile.axes[axis];
        y.at[axis] = take_digit(tile, a.count) * a.size.value;
        x.at[axis] = y.at[axis] * a.stride + dw_tile.tap.at[axis] * a.dilation - a.pad;
      }
      return Order{LoadX::window_at(p.x, x, dw_tile.group * dw_tiles.x_channels + x_channel),
                   LoadY::window_at(p.y, y, dw_tile.group * dw_tiles.y_channels + y_channel)};
    };
    const auto fill = [&](const Order& now, u32 stage) {
      products.reader.write_places(stage, now.window.lead(), now.more, kThreads);
      load_beside(load_x.aim(now.window, dw_tiles.x_channels - x_channel, stage), products, p.stages);
      load_beside(load_y.aim(now.more, dw_tiles.y_channels - y_channel, stage), products, p.stages);
    };
    const auto begin = [&](u32 stage) {
      products.reader.open(stage);
      products.begin(p.tile.pixels / Reader::kStepPixels);
    };
    int links = 0;
    const int count = ceil_div(p.tiles - split, dw_tiles.splits);
    const auto finish = [&](int stage) {
      products.finish();
      if (++links < p.chain && stage + 1 < count) return;
      set_aside(products.sums, static_cast<float*>(operands.scratch), dw_tiles.windows * dw_tiles.taps.value,
                stage >= p.chain);
      links = 0;
    };
    run_stages(p.stages, count, order, fill, begin, finish);
  }

 private:
  HALOCONV_DEVICE static int first_unit() { return ptx::thread_index() / 32 % 4 * kRows; }
  HALOCONV_DEVICE static int first_column() { return ptx::thread_index() / 128 * kColumns; }

  // Tensor cores round their sums toward zero, so long chains drift. The ordinary adder joins short ones.
  HALOCONV_DEVICE static void set_aside(Sums& sums, float* scratch, int units, bool adds) {
    const int lane = ptx::here(ptx::thread_index()) % 32;
    units = ptx::here(units);
    const int y = 16 * first_column() + Reader::channel_of(0, lane % 4 * 2);
    float* const mine =
        scratch + ((ptx::block_index() * kChannels + y) * units + first_unit()) * 16 + Reader::channel_of(0, lane / 4);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (first_unit() + i >= units) break;
      const auto place = [&](int j, int value) {
        const int column = j / 2 * 16 + Reader::channel_of(j % 2, value % 2);
        return mine + (column * units + i) * 16 + Reader::channel_of(value / 2, 0);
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
