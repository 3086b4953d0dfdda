#pragma once

#include "mma/dw_tile.cuh"
#include "mma/products.cuh"
#include "mma/ring.cuh"

// A consumer's products in the weight gradient. Rows are units of x, columns are channels of y, and a step sums over 32
// bytes of pixels. ldmatrix transposes 16-bit operands. Each kind provides
//   write_table(p, threads);  prepare(p, ring, lead, overhang, producer), for each stage;  and add(sums, ring)
namespace haloconv::kernels::mma {

// The channel, among 16, that a row or column of a product stands for.
template <class T>
HALOCONV_DEVICE constexpr int channel_of(int half, int index) {
  return sizeof(T) == 4 ? 2 * index + half : 8 * half + index;
}

// How ldmatrix reads 16 pixels of 16 channels of y, in 16-bit types.
template <class Spec>
struct YSquare {
  static constexpr bool kIsPlanar = Spec::shape().y.reading == kPlanar;
  static constexpr int kPieces = kIsPlanar ? 16 : sizeof(typename Spec::T);

  HALOCONV_DEVICE static int piece_of(int lane) { return kIsPlanar ? lane / 16 * 8 + lane % 8 : lane / 16; }
  HALOCONV_DEVICE static int pixel_of(int lane) { return kIsPlanar ? lane / 8 % 2 * 8 : lane % 16; }
  HALOCONV_DEVICE static Words4 read(u32 from) { return ptx::load_matrices<!kIsPlanar>(from); }
};

// For any filter. In tf32 each lane reads two adjacent channels of two pixels.
template <class Spec>
class PlainDwProducts {
  using T = typename Spec::T;
  static constexpr int kRows = Spec::shape().consumers.rows, kColumns = Spec::shape().consumers.columns;
  static constexpr bool kWide = sizeof(T) == 4;
  static constexpr int kStepPixels = 32 / sizeof(T), kLanePixels = kWide ? 2 : 1;
  static constexpr int kSlotBytes = Spec::shape().y.slot_bytes;
  using Y = YSquare<Spec>;

 public:
  // A pixel's code has its coordinates in the tile, and its offset in x's patch.
  HALOCONV_DEVICE static void write_table(const WgradParams& p, int threads) {
#pragma unroll 1
    for (int pixel = ptx::thread_index(); pixel < p.tile.pixels; pixel += threads) {
      const Point point = point_in(p.tile, pixel);
      const u32 code = code_of(p.tile, point) + (u32(offset_in_patch(p.tile, point)) << kOffsetShift);
      ptx::store_shared(ptx::shared_base() + p.pixel_table + 4 * pixel, code);
    }
    if (ptx::thread_index() == 0) ptx::store_shared(ptx::shared_base() + p.zeros, Words4{});
  }

  // Gives each pixel of a stage its address in x's patch, and a factor for the units' offsets. Where y has no pixel, x
  // reads zeros too: zero times a NaN would spread it to taps that never see it.
  HALOCONV_DEVICE static void prepare(const WgradParams& p, const Ring& ring, u32 lead, u32 overhang, int producer) {
#pragma unroll 1
    for (int pixel = producer; pixel < p.tile.pixels; pixel += kProducers) {
      const u32 code = ptx::load_shared<u32>(ptx::shared_base() + p.pixel_table + 4 * pixel);
      const bool inside = is_inside(code, overhang, p.tile.guards);
      const u32 address = inside ? ring.data() + lead + (code >> kOffsetShift) : ptx::shared_base() + p.zeros;
      ptx::store_shared(ring.data() + p.places + 8 * pixel, Words2{address, inside});
    }
  }

  HALOCONV_DEVICE explicit PlainDwProducts(const WgradParams& p) : p_(p) {
    const DwShare<Spec> share(p.dw_tiles);
    const int lane = ptx::thread_index() % 32, within_piece = kWide ? lane / 4 % 2 * 8 : 0;
    const int x_piece = kWide ? lane / 8 : lane / 8 % 2, x_pixel = kWide ? lane % 4 : lane / 16 * 8 + lane % 8;
    const int y_piece = kWide ? lane / 8 : Y::piece_of(lane), y_pixel = kWide ? lane % 4 : Y::pixel_of(lane);
    lanes_y_ = ptx::here(p.y.offset + (share.first_column * Y::kPieces + y_piece) * p.y.piece_bytes +
                         (y_pixel - kStepPixels) * kSlotBytes + within_piece);
    lanes_line_ = ptx::here(p.places + 8 * x_pixel);
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      units_[i] = ptx::here(offset_of_unit<T>(p, share.first_unit + i, x_piece) + within_piece);
  }

  HALOCONV_DEVICE void add(float (&sums)[kRows][2 * kColumns][4], const Ring& ring) const {
    Reader reader{units_, u32(p_.y.piece_bytes), ring.data() + lanes_y_, ring.data() + lanes_line_};
    reader.read_places();
    Products<T, kRows, kColumns, Reader>(sums, reader).add(p_.tile.pixels / kStepPixels);
  }

 private:
  struct Reader {
    static constexpr int kRun = 1, kUnroll = 2;
    const u32 (&units)[kRows];
    u32 piece_bytes, y, line;
    Words2 places[kLanePixels] = {}, next_places[kLanePixels] = {};

    HALOCONV_DEVICE void read_places() {
#pragma unroll
      for (int i = 0; i < kLanePixels; ++i) next_places[i] = ptx::load_shared<Words2>(line + 32 * i);
    }
    HALOCONV_DEVICE void next() {
#pragma unroll
      for (int i = 0; i < kLanePixels; ++i) places[i] = next_places[i];
      line += 8 * kStepPixels;
      y += kStepPixels * kSlotBytes;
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
      const u32 from = y + j * Y::kPieces * piece_bytes;
      if constexpr (kWide) {
        const Words2 near = ptx::load_shared<Words2>(from), far = ptx::load_shared<Words2>(from + 4 * kSlotBytes);
        return {near.at[0], far.at[0], near.at[1], far.at[1]};
      } else {
        return Y::read(from);
      }
    }
  };

  const WgradParams& p_;
  u32 units_[kRows], lanes_y_, lanes_line_;
};

// Folded taps, for 3x3 of them and 16-bit types. A warp holds all nine, and goes down a strip of 16 stacks of pixels.
// Each row of x is read once for each column of taps, and meets three rows of y.
template <class Spec>
class FoldedDwProducts {
  using T = typename Spec::T;
  static constexpr int kStrip = Spec::shape().strip, kTaps = 3;
  using Y = YSquare<Spec>;

 public:
  // The offsets of each stack's top in both patches.
  HALOCONV_DEVICE static void write_table(const WgradParams& p, int threads) {
#pragma unroll 1
    for (int stack = ptx::thread_index(); stack * kStrip < p.tile.pixels; stack += threads) {
      const int pixel = stacked_pixel<kStrip>(p.tile, stack, 0);
      const Words2 line{u32(offset_in_patch(p.tile, point_in(p.tile, pixel))), u32(pixel * Spec::shape().y.slot_bytes)};
      ptx::store_shared(ptx::shared_base() + p.pixel_table + 8 * stack, line);
    }
  }

  HALOCONV_DEVICE static void prepare(const WgradParams&, const Ring& ring, u32 lead, u32, int producer) {
    if (kLeads && producer == 0) ptx::store_shared(ring.note(), lead);
  }

  HALOCONV_DEVICE explicit FoldedDwProducts(const WgradParams& p) : p_(p) {
    const DwShare<Spec> share(p.dw_tiles);
    const int lane = ptx::thread_index() % 32;
    lanes_x_ = ptx::here(offset_of_unit<T>(p, share.first_unit, lane / 8 % 2));
    lanes_y_ = ptx::here(p.y.offset + (Y::kPieces * share.first_column + Y::piece_of(lane)) * p.y.piece_bytes);
    first_line_ = ptx::here(p.pixel_table + 8 * (16 * share.team + x_pixel_of(lane)));
  }

  HALOCONV_DEVICE void add(float (&sums)[kTaps * kTaps][2][4], const Ring& ring) const {
    const u32 lead = kLeads ? ptx::load_shared<u32>(ring.note()) : 0;
#pragma unroll 1
    for (u32 line = first_line_; line < p_.pixel_table + 8 * u32(p_.tile.pixels) / kStrip;
         line += 128 * p_.dw_tiles.teams) {
      const int lane = ptx::here(ptx::thread_index()) % 32;
      const u32 x_line = ptx::shared_base() + line, y_line = x_line + 8 * (Y::pixel_of(lane) - x_pixel_of(lane)) + 4;
      u32 x = ring.data() + lead + lanes_x_ + ptx::load_shared<u32>(x_line);
      u32 y = ring.data() + lanes_y_ + ptx::load_shared<u32>(y_line);
      Words4 ys[kTaps];
#pragma unroll
      for (int row = 0; row < kStrip + kTaps - 1; ++row, x += p_.x.axes[2].hop, y += p_.y.axes[2].hop) {
        // Left alone, ptxas reads so far ahead that it spills.
        if (row > 0 && row % 3 == 0) ptx::sync_warp();
        if (row < kStrip) ys[row % kTaps] = Y::read(y);
#pragma unroll
        for (int column = 0; column < kTaps; ++column) {
          const Words4 xs = ptx::load_matrices<true>(x + column * Spec::shape().x.slot_bytes);
#pragma unroll
          for (int tap = kTaps - 1; tap >= 0; --tap) {
            auto& square = sums[tap * kTaps + column];
            if (within(row - tap, kStrip)) multiply_square<T>(square[0], square[1], xs, ys[(row - tap) % kTaps]);
          }
        }
      }
    }
  }

 private:
  static constexpr bool kLeads = Spec::shape().x.reading == kPairs;

  HALOCONV_DEVICE static int x_pixel_of(int lane) { return lane / 16 * 8 + lane % 8; }

  const WgradParams& p_;
  u32 lanes_x_, lanes_y_, first_line_;
};

}  // namespace haloconv::kernels::mma
