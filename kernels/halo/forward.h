#pragma once

#include "epilogues/store.h"
#include "halo/axis.h"
#include "loaders/patch.h"
#include "pipeline/warp_roles.h"

namespace haloconv::kernels::halo {

// A position in a tile.
struct Place {
  int plane, row, column;
};

// How one tap of the filter lies in shared memory. The last two are how TMA brings it from where it lies,
// swizzled, which needs no packing.
enum FilterForm : int {
  kPacked,           // [16 bytes of input channels][column]
  kInputsAdjacent,   // [column][input channel]
  kOutputsAdjacent,  // [a width of columns][input channel][column], with the columns in the order of the channels
};

// The compile-time constants of halo/forward.cuh.
struct ForwardShape {
  Axis depth, height, width;  // Depth is always outer.
  // A block is the 64 pixels of one product: 8 rows of 8, or 1 row of 64. `interleave` blocks take the pixels of a
  // row in turn, which leaves each thread with neighbours that it can store together in a channels-first tensor.
  int block_rows, interleave;
  int slice;  // Output channels of a tile.
  // Depth taps that one product covers, side by side in its columns. The sums of as many planes are then open at once.
  int fold;
  int stages;
  int filter_stages;  // 0 if the slice's whole filter stays in shared memory.
  int turn_taps;      // Taps that a warpgroup multiplies in one turn; 0 if they take no turns.
  Feed input;
  Stores output;
  WarpRoles roles;
  int swapped_operands;  // Whether the sums are a SwappedTile, which has no blocks.
  int filter_form;
  // Above 0 the tile is flat: products take so many pixels in the order of the patch, border and all, so that rows of
  // any length fill them. A row's end may then share its zeros with the next row's start, and a plane's likewise.
  int run;
  // Tensor cores keep only 14 bits of a sum of fp8 products. With this, each patch's sums are added to a second set.
  int promotes;
  int staging_bytes;  // For the stores that pass through shared memory.

  constexpr bool paired() const { return depth.paired || height.paired; }
  constexpr int sets_of_sums() const { return paired() || promotes ? 2 : 1; }
  constexpr int pixels() const { return run > 0 ? run : depth.tile * height.tile * width.tile; }
  constexpr int blocks() const { return pixels() / 64; }
  constexpr int columns() const { return fold * slice; }
  // Of a tile with swapped operands: the products that lie side by side.
  constexpr int strips() const { return run > 0 ? (run + 255) / 256 : width.tile / 8; }
  constexpr int product_columns() const { return swapped_operands ? pixels() / strips() : columns(); }
  // For one tap and 32 bytes.
  constexpr int products() const { return swapped_operands ? roles.consumers * strips() : blocks(); }
  // The channels that one thread stores, and the warps that store the same ones.
  constexpr int values() const { return swapped_operands ? 4 : slice / 4; }
  constexpr int warps_of_channel() const { return swapped_operands ? 1 : 4 * roles.consumers; }
  // Of one warpgroup: its blocks that lie side by side, and the pixels of the output in each of their rows.
  constexpr int blocks_across() const {
    const int of_tile = width.tile * block_rows / 64, of_group = blocks() / roles.consumers;
    return of_tile < of_group ? of_tile : of_group;
  }
  constexpr int row_pixels() const { return run > 0 ? 0 : blocks_across() * 64 / block_rows * width.phases(); }
  // Open in one thread.
  constexpr int sums() const { return pixels() * height.phases() * width.phases() * columns() / 128 / roles.consumers; }
  constexpr int taps() const { return height.taps * width.taps; }
  // Columns after which the order of the channels repeats.
  constexpr int channel_period() const { return 4 * (output.channel_vector < 2 ? 2 : output.channel_vector); }
  constexpr int filter_width_bytes() const {
    return filter_form == kOutputsAdjacent ? 2 * ((slice | 64) & -(slice | 64)) : input.patch.pixel_bytes;
  }
  constexpr int tap_bytes() const { return columns() * input.patch.pixel_bytes; }
  // Each streamed tap waits on barriers, and ptxas takes most of a minute to unroll a hundred of those.
  constexpr bool loops_over_taps() const { return filter_stages > 0 && taps() > 64; }
  constexpr int stage_bytes() const { return (input.patch.bytes() + 1023) / 1024 * 1024; }
  constexpr bool pairs_in_place() const { return paired() && input.access.loader == kTmaLoader; }
  constexpr int spare_bytes() const { return pairs_in_place() * roles.teams * stage_bytes(); }
  constexpr int barrier_bytes() const {
    const bool reworks = pairs_in_place() || input.assembly.changes_values();
    return (reworks ? 24 : 16) * stages + 16 * (filter_stages > 0 ? filter_stages : 1) + 8 * roles.consumers;
  }

  // Pixels of the border get a row that no image has.
  constexpr Place place_in_run(u32 pixel) const {
    const u32 span = input.patch.span, rows = input.patch.rows;
    const int plane = depth.tile > 1 ? pixel / (span * rows) : 0, row = pixel / span - plane * rows;
    const int column = pixel % span;
    const bool is_output = (plane < depth.tile) & (row < height.tile) & (column < width.tile);
    return {plane * depth.spacing(), is_output ? row : -(1 << 30), column};
  }

  constexpr Place block(int number) const {
    if (run > 0) return {0, 0, 64 * number};
    const int block_columns = 64 / block_rows, across = width.tile / block_columns, down = height.tile / block_rows;
    const int in_row = number % across;
    return {number / across / down, number / across % down * block_rows,
            in_row / interleave * interleave * block_columns + in_row % interleave};
  }
};

// Of a filter that is not packed: where its taps lie along an axis of its tensor map.
struct FilterWalk {
  Divisor chunks;
  int first_tap, tap_step;
};

struct ForwardParams {
  Image input, output;
  Walk depth, height, width;  // The depth's `tiles` are segments.
  int depth_tiles, segment;   // A segment is that many tiles, one behind the other.
  int items, round_items;     // Each row of the grid is a round, whose blocks share so many items.
  Divisor slices, splits;     // Slices of all groups; shares of the input channels.
  Divisor slices_per_group;
  int inputs_per_group, outputs_per_group;
  int chunks, chunks_per_split;
  int samples;
  int slice_bytes;  // Of the packed filter.
  AssemblyParams assembly;
  float slope;
  // For moments: each warp leaves a share for each sample in the scratch, as [sample][channel][share].
  int items_per_sample, channels, shares;
  FilterWalk filter;
  PixelNorm norm;
};

}  // namespace haloconv::kernels::halo
