#pragma once

#include "common/divisor.h"

// Shared by host and device. The structs of ints are compile-time constants. See docs/internals/kernels.md.
namespace haloconv::kernels::direct {

// One spatial axis of  cell[o] = sum over t of spread[o * stride + t * dilation - pad] * filter[t],  where `spread` is
// the image with spread - 1 zeros between its elements. A data gradient has that form, with a flipped filter.
// No axis has both a stride and a spread.
struct Axis {
  int taps, stride, spread, dilation;
  int common;   // The greatest divisor of the dilation that divides the stride or the spread.
  int inverse;  // Of dilation / common, modulo gap().

  // From one tap that meets no inserted zero to the next; and how many such taps a cell has at most.
  constexpr int gap() const { return spread > 1 ? spread / common : 1; }
  constexpr int cell_taps() const { return (taps + gap() - 1) / gap(); }
  constexpr bool has_cells_without_taps() const { return spread > gap(); }

  // Cells that are `phases` apart and taps that are `tap_step` apart make a plain convolution, with no stride and no
  // dilation, of image positions that are `spacing` apart.
  constexpr int phases() const { return spread * dilation / common; }
  constexpr int tap_step() const { return spread * stride / common; }
  constexpr int spacing() const { return stride * dilation / common; }
  // How many such sets of taps reach one cell, and the most taps in one.
  constexpr int residues() const { return tap_step() / gap() < taps ? tap_step() / gap() : taps; }
  constexpr int residue_taps() const { return (taps + tap_step() - 1) / tap_step(); }

  // The first tap that meets no inserted zero, or `taps` if there is none.
  constexpr int first_tap(int cell, int pad) const {
    const u32 distance = ((pad - cell) % spread + spread) % spread;
    return has_cells_without_taps() && distance % common != 0 ? taps : int(distance / common * inverse % gap());
  }
  // Where in the image a tap reads. If it meets an inserted zero, the position after that.
  constexpr int position(int cell, int tap, int pad) const {
    const int place = cell * stride + tap * dilation - pad;
    return (place > 0 ? place + spread - 1 : place) / spread;
  }
};

// Rectangles of a tensor in shared memory, as accumulators: [plane / pack][row][column][plane % pack].
struct Patch {
  int planes, rows, columns;
  int pack;
  int across;  // Whether adjacent threads load adjacent planes, and not adjacent columns.
  // Aligned rows move `run` columns at a time, so a row starts up to `slack` columns before its first.
  int run, slack;
  int skew;               // If not 0, a gap follows every so many columns, so that strided reads meet all banks.
  int piece, piece_step;  // If not 0, only so many columns of every `piece_step` are there.
  int spacing;            // Rows of the tensor from one row to the next.
  int wrap;               // If not 0, the tensor is one line, and its rows start so far apart.
  int row_pitch, plane_pitch;

  constexpr int elements() const { return planes / pack * plane_pitch; }
  constexpr int lead(int first_column) const { return slack > 0 ? first_column & (run - 1) : 0; }
  constexpr int offset(int plane, int row, int column) const {
    return u32(plane) / pack * plane_pitch + row * row_pitch + (column + (skew > 0 ? u32(column) / skew : 0)) * pack +
           u32(plane) % pack;
  }
};

// A block's share of the work. A thread has `lane_rows` rows of one column, for `lane_channels` channels.
struct Tiling {
  int lane_rows, lane_channels;
  int columns, strips, slices, groups;  // Threads along the columns, the rows, the channels and the groups.
  int planes;                           // Of each group, in one stage.
  int row_taps, column_taps;            // Of a plane.
  // Of a weight gradient: a thread's planes, and the strips that it takes in turn. Otherwise `planes` and 1.
  int lane_planes, turns;
  int tap_teams;  // Of a weight gradient: the threads that share a plane's column taps, and so its patch. Otherwise 1.

  constexpr int rows() const { return lane_rows * strips * turns; }
  constexpr int channels() const { return lane_channels * slices; }
  constexpr int threads() const { return columns * strips * slices * groups * (planes / lane_planes) * tap_teams; }
  constexpr int lane_column_taps() const { return column_taps / tap_teams; }
};

struct Shape {
  Axis depth, row, column;
  int area;  // Of rows and columns, the taps that exist: the last row of a filter that is cut from a line may be short.
  Tiling tiling;
  Patch image;
  // Only a weight gradient holds the cells in shared memory. The other passes store `pack` channels at a time, and
  // follow `across`.
  Patch cells;
  int weight_pitch;  // Of the weights of one pack of planes, column tap and slice.
  int stage_elements;
  int min_blocks;

  constexpr int row_chunks() const { return (row.residue_taps() + tiling.row_taps - 1) / tiling.row_taps; }
  constexpr int column_chunks() const { return (column.taps + tiling.column_taps - 1) / tiling.column_taps; }
  constexpr int planes_per_channel() const {
    return row.residues() * depth.cell_taps() * row_chunks() * column_chunks();
  }
  // Columns of the patch from one cell to the next.
  constexpr int cell_pitch() const { return image.piece > 0 ? image.piece : column.stride; }
  // Whether some planes lack some of their row taps, or of their column taps.
  constexpr bool has_ragged_rows() const {
    return depth.taps % depth.gap() != 0 || depth.has_cells_without_taps() || row.has_cells_without_taps() ||
           area != row.taps * column.taps || row.taps != row_chunks() * tiling.row_taps * row.gap() * row.residues();
  }
  constexpr bool has_ragged_columns() const {
    return column.taps % tiling.column_taps != 0 || tiling.column_taps % column.gap() != 0 ||
           column.has_cells_without_taps();
  }
};

struct Tensor {
  i64 sample_stride, channel_stride, depth_stride;
  int row_stride, column_stride;
  int sizes[3];
  int channels;  // Of a group.
  int has_runs;  // Whether rows are aligned for Patch::run.
};

struct Filter {
  int origin, group_stride, image_channel_stride, cell_channel_stride, strides[3];
};

// The cells are the positions of the output, or in a weight gradient those of y.
struct Params {
  Tensor image, cells;
  Filter filter;
  int pads[3];
  int groups, planes;  // The latter, of a group.
  Divisor image_channels;
  Divisor channel_tiles, group_tiles, column_tiles, depth_tiles, row_tiles;
  int tiles;             // Of pixels.
  int stages, splits;    // Of a sum: the stages in one split, and the splits.
  i64 partial_elements;  // From one copy of the output in the scratch to the next.
  float slope;
};

}  // namespace haloconv::kernels::direct
