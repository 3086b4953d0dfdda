#pragma once

#include "common/divisor.h"

// The mma.sync kernels. ldmatrix takes an address for each pixel, so tiles, filters, strides and dilations can all be
// arguments; only the type, a warp's share of the sums and the way of reading memory are compile-time constants.
namespace haloconv::kernels::mma {

constexpr int kAxes = 4, kWidth = 3;  // Sample, depth, height, width.
constexpr int kPieceBytes = 16;       // Of one pixel's channels: a row of ldmatrix.

enum Reading : int {
  kAsync,     // Whole pieces, by cp.async.
  kPieces,    // Whole pieces, through registers.
  kPairs,     // Two adjacent 16-bit pixels of each channel.
  kElements,  // Any strides and alignment.
};

// A pixel's code holds its coordinates in a patch, each under a guard bit, and from this bit up a byte offset.
constexpr int kOffsetShift = 16;

// A box of an image in shared memory, as [piece][slot]. A table lists its entries, which are pixels or pairs.
struct Patch {
  struct Axis {
    Divisor entries;
    Divisor step;     // The distance in the image between neighbours in the patch.
    int size;         // Of the image.
    int field, room;  // In a code: the coordinate's first bit, and the power of two that it stays under.
    int slots;        // Between neighbours.
    i64 bytes;        // The image's stride.
  };
  Axis axes[kAxes];
  i64 channel_bytes;
  u32 guards;
  int entries, piece_bytes;
  Divisor pieces, lanes;  // A block's threads, as pieces by lanes that share out the entries.
  int pieces_fastest;
  int rounds;         // In which it passes through registers.
  int table, offset;  // In shared memory, and in a stage.
};

// The positions of y that a block works on at once. Its pixels are numbered with the width fastest.
struct Tile {
  struct Axis {
    Divisor size, count;
    int hop;      // Bytes in the patch between neighbours.
    int tap_hop;  // And between the taps of one pixel.
    int inner;    // Whether a patch covers all taps; if not, each tap has its own.
    int stride, pad, dilation;
  };
  Axis axes[kAxes];
  int pixels;
};

// Two stages take turns: one is multiplied while the other is filled.
struct Stages {
  int first, bytes;
  int runs_per_round;
  int orders;  // In shared memory: what the next kOrders stages are to load.
};
constexpr int kOrders = 32, kOrderBytes = 32;
constexpr int kCopyBatch = 6;  // Copies whose addresses are looked up together.

// Registers that hold a load in flight.
constexpr int held_registers(int sums, int arch) { return sums > 64 && arch >= 80 ? 32 : 16; }
constexpr int task_registers(int reading, int element_bytes) {
  return reading == kPieces ? 4 : kPieceBytes / element_bytes;
}

// A warp passes its sums through shared memory in slabs of 32 pixels. The padding avoids bank conflicts.
constexpr int kSlabPixels = 32, kSlabPixelPitch = kSlabPixels + 4;
constexpr int slab_channel_pitch(int channels) { return channels + 8; }
constexpr int slab_bytes(int channels) { return 4 * (kSlabPixelPitch * channels + kSlabPixels * 8); }

struct Output {
  int hops[kAxes];  // Elements between neighbours in a tile.
  i64 strides[kAxes], channel_stride;
  i64 split_stride;  // 0 unless the output is the f32 scratch of a split reduction.
  int channels;      // Of a group.
  int along_channels, vectors;
  float slope;
};

// Taps are counted along the width first, or along the height if those are folded.
constexpr int tap_axis(int digit, bool folded) { return kWidth - (folded && digit < 2 ? 1 - digit : digit); }

struct ForwardParams {
  // The form of dense::Layer. A block serves one of the `up` phases, and so every `period`-th tap.
  struct Phases {
    Divisor up, period;
    int shift;        // The padding is Tile::Axis::pad * up - shift.
    int taps, reach;  // `reach` is the distance in the image between the taps of a phase.
    int outputs;
    int filter_hop;  // Bytes in the packed filter between taps.
  };
  Patch patch;
  Tile tile;
  Phases phases[kAxes];
  Stages stages;
  Output output;
  Divisor slices, groups, splits, chunk_steps;
  int inputs, chunks, chunks_per_split;
  int filter_pieces;             // In a stage, for each 32 bytes of input channels.
  int run_table, filter_offset;  // In shared memory, and in a stage.
  int filter_step_bytes;         // Between 32 bytes of input channels and the next, in the packed filter.
  i64 slice_bytes;
};

// The part of a weight gradient that one block sums, as [y channel][unit][16 x channels]. A unit is one of the inner
// taps for one window of 16 channels.
struct DwTiles {
  Divisor count;  // In this launch.
  int first;
  Divisor x_blocks, y_blocks, outer_taps[kAxes], inner_taps[kAxes];
  Divisor taps;  // All inner ones.
  int windows;
  int x_channels, y_channels;  // Of a group.
  int splits;                  // Blocks that share the tiles of a dw tile.
};

struct WgradParams {
  Patch x, y;
  Tile tile;
  Stages stages;
  DwTiles dw_tiles;
  int tiles, chain;        // `chain` tiles are summed on the tensor cores before the sums are set aside.
  int pixel_table, zeros;  // In shared memory.
  int places;              // In a stage.
};

}  // namespace haloconv::kernels::mma
