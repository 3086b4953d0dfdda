#pragma once

#include "common/divisor.h"

// A block takes some whole groups and a tile of rows and columns, and marches along a third axis, one cell a step.
// A cell is one position of the smaller tensor, with the positions of the larger that its stride covers.
// In shared memory a tile is made of chunks, 16 bytes of adjacent channels; its pixels count as [plane][row][column].
namespace haloconv::kernels::grouped {

constexpr int kChunkBytes = 16;
constexpr int kMarch = 0, kRow = 1, kColumn = 2;

// How a block sees one tensor.
struct Window {
  i64 outer_stride, channel_stride, strides[3];
  int sizes[3];
  int cell_steps[3], origins[3];  // A cell starts at cell * step + origin; steps count wide pixels.
  int plane_step;                 // Between the planes of one step.
  i64 step_stride;
  int channels, block_channels, chunks;
  int rows, pixels;  // Of a plane of the tile. Pixels past the last row are zeros.
  Divisor columns;
  Divisor vectors;  // Accesses to one channel of a plane.
  // When accesses run along channels, threads count through pieces of a pixel, then pixels, then further chunks.
  Divisor pieces, pixel_step;
  int pixel_bytes, slot_bytes, plane_bytes, chunk_bytes, buffer_bytes;  // From one to the next.
  u32 last_buffer;                                                      // From the first.
  u32 table, buffers;                                                   // In shared memory.
};

// Output o meets the image, spread out with zeros in a data gradient, at o * step + tap * dilation - pad.
struct FilterAxis {
  int taps, stride, step, dilation, pad;
};

// The filter as the kernel sees it: in a data gradient it is flipped and transposed.
struct Filter {
  int origin, group_stride, out_stride, in_stride;
  FilterAxis axes[3];
  Divisor dilation;  // Along the columns.
  int lead;          // From the start of a folded cell to its first tap.
};

struct Params {
  Window image;
  Window cells;  // The output, or the gradient of y in a weight gradient.

  // A unit of work is one tile over one segment of the march. A dilated march is `phases` interleaved dense ones.
  Divisor parts, channel_blocks;
  int workers, units;
  Divisor column_tiles, row_tiles, segments, phases;
  int tile_rows, tile_cells, segment_cells, march_cells;
  Divisor tile_columns;

  int cell_warps;                       // Warps that share a chunk of `cells`.
  Divisor fan_in, fan_out;              // Channels of a group, in `image` and in `cells`.
  int rounds;                           // Chunks or channels of `image` that a warp goes through.
  int lead;                             // Columns in front of the first tap, which align the tile.
  int row_tap_bytes, column_tap_bytes;  // From tap to tap in the image's tile.

  Filter filter;
  Divisor plane_taps, column_taps;  // Once folded.
  u32 weights;                      // In shared memory.
};

}  // namespace haloconv::kernels::grouped
