#pragma once

#include "halo/filter.cuh"
#include "halo/forward.h"
#include "ptx/wgmma.cuh"

namespace haloconv::kernels::halo {

// The open sums of one warpgroup: its blocks of pixels, in every phase, by `fold` planes of `slice` channels.
template <class Spec>
class Tile {
  using T = typename Spec::T;
  static constexpr int kBlocks = Spec::shape().blocks() / Spec::shape().roles.consumers;
  static constexpr int kRowPhases = Spec::shape().height.phases(), kColumnPhases = Spec::shape().width.phases();
  static constexpr int kPhases = kRowPhases * kColumnPhases;
  static constexpr int kInterleave = Spec::shape().interleave;
  static constexpr int kColumns = Spec::shape().columns();

 public:
  static constexpr int kSums = Spec::shape().sums();

  HALOCONV_DEVICE explicit Tile(int group) : first_(Spec::shape().block(group * kBlocks)) {}

  // Where this warpgroup's pixels start in the patch at `address`.
  HALOCONV_DEVICE Descriptor pixels(u32 address) const {
    constexpr ForwardShape shape = Spec::shape();
    constexpr Patch patch = shape.input.patch;
    constexpr int kEightPixels = shape.block_rows == 8 ? shape.height.pitch() * patch.row_bytes : 8 * patch.pixel_bytes;
    return {address + input_offset(first_, 0, 0), 16, kEightPixels, patch.pixel_bytes};
  }

  // Starts the products of one tap, whose weights are at `filter`.
  HALOCONV_DEVICE void multiply(const Descriptor& pixels, u32 filter, int tap) {
    constexpr ForwardShape shape = Spec::shape();
    const int r = tap / shape.width.taps, s = tap % shape.width.taps;
    const int phase = shape.height.phase(r) * kColumnPhases + shape.width.phase(s);
    const Weights<Spec> weights(filter);
#pragma unroll
    for (int bytes = 0; bytes < shape.input.patch.pixel_bytes; bytes += 32) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const int offset = input_offset(shape.block(block), shape.height.offset(r), shape.width.offset(s));
        ptx::wgmma<T, kColumns, false, Weights<Spec>::kTransposed>(sums_[block * kPhases + phase],
                                                                   pixels.at(offset + bytes), weights.at(bytes));
      }
    }
  }

  HALOCONV_DEVICE void pin() {
#pragma unroll
    for (auto& sums : sums_) ptx::pin(sums);
  }

  HALOCONV_DEVICE float& operator[](int i) { return sums_[i / (kColumns / 2)][i % (kColumns / 2)]; }
  HALOCONV_DEVICE void finish() {}

  // Drops the oldest plane, which is complete, and opens a new one.
  HALOCONV_DEVICE void rotate() {
    constexpr int kPlane = Spec::shape().slice / 2;
#pragma unroll
    for (auto& sums : sums_) {
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) sums[i] = i + kPlane < kColumns / 2 ? sums[i + kPlane] : 0.f;
    }
  }

  // The oldest plane, as an epilogue sees it. A thread has two rows of each product, eight apart.
  static constexpr int kLines = kBlocks / kInterleave * 2 * kRowPhases, kLinesAtOnce = kLines;
  static constexpr int kRun = kInterleave * kColumnPhases;
  static constexpr int kColumnStep = kInterleave * Spec::shape().width.up;  // From a quad's line to the next's.
  static constexpr int kValues = Spec::shape().values();
  HALOCONV_DEVICE static constexpr Stores stores() { return Spec::shape().output; }
  HALOCONV_DEVICE static int first_channel(int) { return 0; }

  HALOCONV_DEVICE Place line(int thread, int number) const {
    constexpr ForwardShape shape = Spec::shape();
    const Place block = shape.block(block_of(number));
    const int eight = u32(thread) / 32 % 4 * 2 + half_of(number), lane = u32(thread) % 32;
    const int row = first_.row + block.row + (shape.block_rows == 8 ? eight : 0);
    const int column =
        first_.column + block.column + ((shape.block_rows == 8 ? 0 : 8 * eight) + lane / 4) * kInterleave;
    if constexpr (shape.run > 0) return shape.place_in_run(column);
    return {(first_.plane + block.plane) * shape.depth.spacing(), row * shape.height.spacing() + number % kRowPhases,
            column * shape.width.up};
  }

  HALOCONV_DEVICE float& sum(int line, int column, int value) {
    const int block = block_of(line) + column / kColumnPhases;
    const int phase = line % kRowPhases * kColumnPhases + column % kColumnPhases;
    return sums_[block * kPhases + phase][value / 2 * 4 + half_of(line) * 2 + value % 2];
  }

  // As epilogues/staged_rows.cuh sees it.
  static constexpr int kRowPixels = Spec::shape().row_pixels();
  static constexpr int kRows = kRowPixels > 0 ? kBlocks * 64 * kPhases / kRowPixels : 0;  // A flat tile has none.

  HALOCONV_DEVICE Place row_start(u32 number) const {
    constexpr ForwardShape shape = Spec::shape();
    const u32 of_a_phase = number / kRowPhases;
    const Place block = shape.block(of_a_phase / shape.block_rows * shape.blocks_across());
    const int row = first_.row + block.row + of_a_phase % shape.block_rows;
    return {(first_.plane + block.plane) * shape.depth.spacing(),
            row * shape.height.spacing() + int(number % kRowPhases), first_.column * shape.width.up};
  }

  HALOCONV_DEVICE static int place_in_rows(u32 thread, int line) {
    constexpr ForwardShape shape = Spec::shape();
    const int down = block_of(line) / shape.blocks_across(), across = block_of(line) % shape.blocks_across();
    const int eight = thread / 32 % 4 * 2 + half_of(line);
    const int row = shape.block_rows == 8 ? 8 * down + eight : down;
    const int column = 8 * (shape.block_rows == 8 ? across : 8 * across + eight) + thread % 32 / 4;
    return (row * kRowPhases + line % kRowPhases) * kRowPixels + column * kColumnPhases;
  }

 private:
  HALOCONV_DEVICE static constexpr int block_of(int line) { return line / kRowPhases / 2 * kInterleave; }
  HALOCONV_DEVICE static constexpr int half_of(int line) { return line / kRowPhases % 2; }

  HALOCONV_DEVICE static int input_offset(const Place& place, int rows, int columns) {
    constexpr ForwardShape shape = Spec::shape();
    return shape.input.patch.offset(0, place.plane, place.row * shape.height.pitch() + rows,
                                    place.column * shape.width.pitch() + columns);
  }

  Place first_;
  float sums_[kBlocks * kPhases][kColumns / 2] = {};
};

}  // namespace haloconv::kernels::halo
