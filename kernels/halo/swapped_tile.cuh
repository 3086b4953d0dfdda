#pragma once

#include "halo/filter.cuh"
#include "halo/forward.h"
#include "ptx/mma.cuh"
#include "ptx/wgmma.cuh"

namespace haloconv::kernels::halo {

// As Tile, but a product has 64 channels as its rows, and a strip of pixels as its columns: eight wide and as high as
// the tile, or a part of a flat tile's run. So a tile can have any number of rows, and 192 pixels by 128 channels need
// the least traffic for their sums.
template <class Spec>
class SwappedTile {
  using T = typename Spec::T;
  static constexpr int kStrips = Spec::shape().strips(), kColumns = Spec::shape().product_columns();
  static constexpr bool kFlat = Spec::shape().run > 0;
  static constexpr int kStripStep = kFlat ? kColumns : 8;  // In pixels.

 public:
  static constexpr int kSums = Spec::shape().sums();

  HALOCONV_DEVICE explicit SwappedTile(int group) : group_(group) {}

  HALOCONV_DEVICE Descriptor pixels(u32 address) const {
    constexpr Patch patch = Spec::shape().input.patch;
    constexpr int kEightPixels = kFlat ? 8 * patch.pixel_bytes : Spec::shape().height.pitch() * patch.row_bytes;
    return {address, 16, kEightPixels, patch.pixel_bytes};
  }

  HALOCONV_DEVICE void multiply(const Descriptor& pixels, u32 filter, int tap) {
    constexpr ForwardShape shape = Spec::shape();
    const int row = shape.height.offset(tap / shape.width.taps), column = shape.width.offset(tap % shape.width.taps);
    const Weights<Spec> weights(filter, group_ * 64);
#pragma unroll
    for (int bytes = 0; bytes < shape.input.patch.pixel_bytes; bytes += 32) {
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        const int offset = shape.input.patch.offset(0, 0, row, column + kStripStep * strip * shape.width.pitch());
        ptx::wgmma<T, kColumns, Weights<Spec>::kTransposed>(sums_ + strip * kColumns / 2, weights.at(bytes),
                                                            pixels.at(offset + bytes));
      }
    }
  }

  HALOCONV_DEVICE void pin() { ptx::pin(sums_); }
  HALOCONV_DEVICE float& operator[](int i) { return sums_[i]; }

  HALOCONV_DEVICE void rotate() {
#pragma unroll
    for (float& sum : sums_) sum = 0;
  }

  // Transposes each 8x8 block, so that a thread holds adjacent channels as it does in a Tile. The instruction moves
  // 16-bit values, so the sums go in halves.
  HALOCONV_DEVICE void finish() {
#pragma unroll
    for (int i = 0; i < kSums; i += 2) {
      const u32 first = ptx::bits_of(sums_[i]), second = ptx::bits_of(sums_[i + 1]);
      const u32 lows = ptx::transpose_matrix(ptx::permute_bytes(first, second, 0x5410));
      const u32 highs = ptx::transpose_matrix(ptx::permute_bytes(first, second, 0x7632));
      sums_[i] = ptx::float_of(ptx::permute_bytes(lows, highs, 0x5410));
      sums_[i + 1] = ptx::float_of(ptx::permute_bytes(lows, highs, 0x7632));
    }
    if constexpr (Weights<Spec>::kTransposed && stores().channel_vector == 4) join_pairs();
  }

  // As an epilogue sees it after that. Each warp has its own 16 channels.
  static constexpr int kLines = Spec::shape().pixels() / 8, kLinesAtOnce = 4, kRun = 1,
                       kValues = Spec::shape().values();
  HALOCONV_DEVICE static constexpr Stores stores() { return Spec::shape().output; }
  HALOCONV_DEVICE static int first_channel(int thread) { return u32(thread) / 32 * 16; }

  HALOCONV_DEVICE Place line(int thread, int number) const {
    constexpr ForwardShape shape = Spec::shape();
    const int eight = number / kStrips, column = number % kStrips * kStripStep + int(u32(thread) % 32 / 4);
    if constexpr (kFlat) return shape.place_in_run(8 * eight + column);
    return {0, eight * shape.height.spacing(), column};
  }
  HALOCONV_DEVICE float sum(int line, int, int value) const {
    return sums_[line % kStrips * kColumns / 2 + line / kStrips * 4 + value];
  }

 private:
  // An unordered filter leaves a thread two pairs of channels, eight apart. A quad trades them for adjacent ones.
  HALOCONV_DEVICE void join_pairs() {
    const u32 lane = u32(ptx::thread_index()) % 32, partner = lane / 4 * 4 + lane % 2 * 2 + lane / 2 % 2;
    const bool is_odd = lane % 2 != 0, is_high = (lane & 2) != 0;
#pragma unroll
    for (int i = 0; i < kSums / 2; ++i) {
      float &low = sums_[i / 2 * 4 + i % 2], &high = sums_[i / 2 * 4 + i % 2 + 2];
      const float first = ptx::shuffle(is_odd ? high : low, partner);
      const float second = ptx::shuffle(is_odd ? low : high, partner ^ 1);
      low = is_high ? second : first;
      high = is_high ? first : second;
    }
  }

  int group_;
  float sums_[kSums] = {};
};

}  // namespace haloconv::kernels::halo
