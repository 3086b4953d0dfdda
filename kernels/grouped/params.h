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
  int cell_steps[3], origins[3];  // A cell starts at position cell * step + origin.
  int plane_step;                 // Between the planes of one step.
  i64 step_stride;
  int channels, block_channels, chunks;
  int rows, pixels;  // Of a plane of the tile. Pixels past the last row are zeros.
  Divisor columns;
  Divisor vectors;  // Accesses to one channel of a plane.
  int ahead;        // Steps by which such reads are prefetched.
  // When accesses run along channels, threads count through pieces of a pixel, then pixels, then further chunks.
  Divisor pieces, pixel_step;
  int pixel_bytes, slot_bytes, plane_bytes, chunk_bytes, buffer_bytes;  // From one to the next.
  u32 last_buffer;                                                      // From the first.
  u32 table, buffers;                                                   // In shared memory.
};

// The filter along the columns as it is in memory: see fold.cuh.
struct Unfolded {
  int taps;
  int lead;  // From the start of a cell's first wide pixel to its first tap.
  Divisor dilation;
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

  // Of the filter as the kernel sees it, which in a data gradient is flipped and transposed.
  int filter_origin, group_stride, out_stride, in_stride, tap_strides[3];
  Unfolded unfolded;
  int march_taps;
  Divisor plane_taps, column_taps;
  u32 weights;  // In shared memory.
};

}  // namespace haloconv::kernels::grouped
