#pragma once

#include "common/divisor.h"

// Shared by host and device. See docs/internals/kernels.md.
namespace haloconv::kernels::fft {

// A shorter sum has too little error of its own for an FFT's to stay within fast math's bound, and would gain nothing.
constexpr int kLeastTerms = 64;
constexpr int kRadixBits = 4, kRadix = 1 << kRadixBits;  // A thread holds so many complex points.

// The share of a tile's transform that one kernel does. A point's index has the bits of its column lowest, then those
// of its row, then those of its plane. A block holds the points of one chunk of a tile.
struct Level {
  int bits[3];  // Of planes, rows and columns.
  int block_bits;
  // If 0, this is the inner level: a block has adjacent points, and transforms along all their bits. At the outer level
  // a block transforms along the tile's top bits, and has so many of the lowest only to make its accesses adjacent.
  int idle_bits;

  constexpr int tile_bits() const { return bits[0] + bits[1] + bits[2]; }
  constexpr int chunk_bits() const { return tile_bits() - block_bits; }
  constexpr int first_bit(int axis) const { return (axis < 2 ? bits[2] : 0) + (axis < 1 ? bits[1] : 0); }
  constexpr int axis_of(int bit) const { return bit >= first_bit(0) ? 0 : bit >= first_bit(1) ? 1 : 2; }
  constexpr int coordinate(u32 index, int axis) const { return index >> first_bit(axis) & ((1 << bits[axis]) - 1); }
  constexpr int threads() const { return 1 << (block_bits - kRadixBits); }
  constexpr int stages() const { return (block_bits - idle_bits + kRadixBits - 1) / kRadixBits; }
  // A gap after every kRadix points keeps each exchange free of bank conflicts.
  constexpr int shared_bytes() const { return stages() > 1 ? threads() * (kRadix + 1) * 8 : 0; }

  // The index in the tile of a block's point.
  constexpr u32 index(u32 point, u32 chunk) const {
    if (idle_bits == 0) return chunk << block_bits | point;
    return (point >> idle_bits << chunk_bits() | chunk) << idle_bits | (point & ((1 << idle_bits) - 1));
  }
};

// A tensor, cut into tiles. A filter has one tile for each of its channels of the image, which it counts as samples.
struct Tensor {
  i64 origin, group_stride, channel_stride, sample_stride, strides[3];
  int sizes[3], pads[3];
  int steps[3];    // From one tile to the next.
  int extents[3];  // What a tile takes. Zeros fill the rest.
  Divisor tiles[3];
  int first_tile;
};

// Every pass is  output[m, group, n] = sum over r of image[m, group, r] * conjugate(other[n, group, r])  on spectra,
// which the scratch holds in those orders. n is a channel; of m and r, one is a channel and one a tile.
struct Params {
  Tensor input, output;
  int reads_other;  // Whether `input` is that operand, and not the image.
  int r_is_tile;    // In `input`.
  Divisor groups, n_count, r_count;
  int split_length;                                  // Of r.
  i64 input_spectra, other_spectra, output_spectra;  // Bytes into the scratch.
  i64 split_bytes;                                   // From one split's output spectra to the next.
  i64 partial_elements;  // If not 0, outputs go to the start of the scratch as partial sums, so far apart.
  int first_channel;     // Of the bias.
};

}  // namespace haloconv::kernels::fft
