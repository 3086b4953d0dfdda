#pragma once

#include "common/divisor.h"
#include "epilogues/store.h"
#include "loaders/patch.h"

// The mma.sync kernels. ldmatrix takes an address for each pixel, so tiles, filters, strides and dilations can all be
// arguments; only the type, a warp's share of the sums and the ways of reading and writing are compile-time constants.
namespace haloconv::kernels::mma {

constexpr int kAxes = 4, kWidth = 3;  // Sample, depth, height, width.
constexpr int kPieceBytes = 16;       // Of one pixel's channels: a row of ldmatrix.
constexpr int kProducerWarps = 4, kProducers = 32 * kProducerWarps;

// A block's consumer warps, and the squares of 16 by 16 sums that each one holds.
struct Consumers {
  int warps, rows, columns;
  int blocks;  // On a multiprocessor.

  constexpr int threads() const { return 32 * warps + kProducers; }  // Of the block.
  // In which a producer holds loads that are in flight. Every warp has as many registers as a consumer needs.
  constexpr int held_registers() const { return blocks * threads() > 384 ? 48 : 80; }
};

enum Reading : int {
  kAsync,     // Whole pieces, by cp.async.
  kPieces,    // Whole pieces, through registers.
  kPairs,     // Two adjacent 16-bit pixels of each channel.
  kElements,  // Any strides and alignment.
  kStem,      // The taps of a filter row become the channels of one pixel, as tap * channels + channel.
  kTma,
  kPlanar,  // Eight adjacent 16-bit pixels of one channel, by cp.async and as they lie. For y in a weight gradient.
};

// How a patch is read.
struct Intake {
  int reading;
  int ragged;      // Whether a piece can pass the last channel.
  int slot_bytes;  // Between the pixels of a row.
  Assembly assembly;

  // Whether each entry's address must be worked out from its coordinates.
  constexpr bool is_mapped() const {
    return reading == kStem || assembly.moves_planes() || assembly.moves_pixels() || assembly.join != kNoJoin;
  }
  constexpr bool copies() const { return reading == kAsync || reading == kPlanar; }
  constexpr int entry_pixels() const { return reading == kPlanar ? 8 : reading == kPairs ? 2 : 1; }
  constexpr int task_registers(int element_bytes) const { return reading == kPieces ? 4 : kPieceBytes / element_bytes; }
  // Tasks that a thread starts together.
  constexpr int batch(int held_registers, int element_bytes) const {
    const int others = (assembly.scaled || reading == kStem ? 16 : 0) + (is_mapped() ? 8 : 0);
    const int tasks =
        (held_registers - others) / (task_registers(element_bytes) == 4 ? 6 : task_registers(element_bytes));
    return copies() ? 4 : tasks;
  }
};

// A pixel's code holds its coordinates in a box, each under a guard bit, and from this bit up a byte offset.
constexpr int kOffsetShift = 16;
struct Field {
  int first, room;  // The coordinate's first bit, and the power of two that it stays under.
};

// A box of an image in shared memory, as [piece][pixel], or as [pixel][piece] where TMA writes it. If it is planar,
// each channel counts as a piece. A table lists its entries, which are pixels or runs of them.
struct Patch {
  struct Axis {
    Divisor entries;
    Divisor step;  // The distance in the image between neighbours in the patch.
    int size;      // Of the image.
    Field field;
    int hop;    // Bytes between neighbours in the patch.
    i64 bytes;  // The image's stride.
  };
  Axis axes[kAxes];
  Image image;
  AssemblyParams assembly;
  u32 guards;
  int entries, piece_bytes, bytes;
  int channels;             // Of a group, as they are multiplied.
  Divisor stored_channels;  // The same, but for a stem.
  int stem_dilation;
  Divisor pieces, lanes;  // The producers, as pieces by lanes that share out the entries.
  int pieces_fastest;
  int tasks;          // The most that a producer has.
  int table, offset;  // In shared memory, and in a stage.
};

// The positions of y that a block works on at once. Its pixels are numbered with the width fastest.
struct Tile {
  struct Axis {
    Divisor size, count;
    Field field;
    int hop;      // Bytes in the patch between neighbours.
    int tap_hop;  // And between the taps of one pixel.
    int inner;    // Whether a patch covers all taps; if not, each tap has its own.
    int stride, pad, dilation;
  };
  Axis axes[kAxes];
  u32 guards;
  int pixels;
};

// Shared memory starts with each slot's two barriers and its note to the consumers. Tables follow, and then the slots.
constexpr int kMostSlots = 4, kSlotHeadBytes = 64, kFirstTable = kMostSlots * kSlotHeadBytes;
struct Stages {
  int first, bytes, slots;
};

struct Output {
  u32 hops[kAxes], channel_bytes;  // Bytes between neighbours in a tile, and between channels.
  i64 bytes[kAxes], split_bytes;
  int channels;         // Of a group.
  int table;            // In shared memory.
  int samples, shares;  // For the moments, of which each warp leaves a share for each sample.
  float slope;
};

// How a warp goes over the taps along the height.
enum Folding : int { kUnfolded, kFolded, kWinograd };

// Taps are counted along the width first, or along the height if those are folded.
constexpr int tap_axis(int digit, bool folded) { return kWidth - (folded && digit < 2 ? 1 - digit : digit); }

struct ForwardShape {
  Consumers consumers;
  Intake input;
  int run_rows, run_columns;  // The taps, or Winograd's terms, that are unrolled.
  int folding;
  Stores output;

  constexpr int run() const { return run_rows * run_columns; }
};

struct ForwardParams {
  // The form of dense::Layer. An item has one of the `up` phases, and so every `period`-th tap.
  struct Phases {
    Divisor up, period;
    int shift;        // The padding is Tile::Axis::pad * up - shift.
    int taps, reach;  // `reach` is the distance in the image between the taps of a phase.
    int inner_taps;   // The most that a phase has in one patch. Others have one fewer, or none.
    int outputs;
    int filter_hop;  // Bytes in the packed filter between taps.
  };
  Patch patch;
  Tile tile;
  Phases phases[kAxes];
  Stages stages;
  Output output;
  Divisor slices, groups, splits, chunk_steps;
  Divisor item_stages;  // The most that an item has.
  int items, chunks, chunks_per_split;
  int filter_stays;                            // Whether each slot needs the same weights every time.
  int run_table, run_tables, run_table_bytes;  // In shared memory: one, or one for each set of axes that lack a tap.
  int filter_offset;                           // In a stage.
  int filter_step_bytes;                       // Between 32 bytes of input channels and the next, in the packed filter.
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
  int splits;  // Blocks that share the tiles of a dw tile.
  // The consumers, as warps along the units by warps along y's channels by teams that share a tile's pixels.
  Divisor unit_warps, channel_warps;
  int teams;
};

struct WgradShape {
  Consumers consumers;
  Intake x, y;
  int strip;  // If not 0, the taps are folded, and a warp goes down strips of so many rows.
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
