#pragma once

#include "grouped/fold.cuh"

namespace haloconv::kernels::grouped {

template <class T>
constexpr int kChunk = kChunkBytes / int(sizeof(T));

// Makes the compiler keep a value in a register, where it would work it out again in every step and wait for that.
// The whole warp calls it.
template <class T>
HALOCONV_DEVICE T kept(T value) {
  return ptx::shuffle(value, ptx::thread_index() & 31);
}

// What a thread does for the whole launch.
struct Role {
  int part, channel_block, worker;
  int lane, chunk, cell_warp;
  u32 shared;
  bool computes;  // False in warps that are left over, and only move data.

  HALOCONV_DEVICE explicit Role(const Params& p) {
    worker = ptx::block_index();
    part = take_digit(worker, p.parts);
    channel_block = take_digit(worker, p.channel_blocks);
    lane = ptx::thread_index() & 31;
    const int warp = ptx::shuffle(ptx::thread_index() / 32, 0);  // Tells the compiler that it is uniform.
    shared = kept(ptx::shared_base());
    chunk = warp / p.cell_warps;
    cell_warp = warp % p.cell_warps;
    computes = chunk < p.cells.chunks;
  }

  HALOCONV_DEVICE int first_channel(const Window& window) const { return channel_block * window.block_channels; }
  HALOCONV_DEVICE int channels(const Window& window) const {
    return lesser(window.block_channels, window.channels - first_channel(window));
  }
};

struct Unit {
  int outer, phase, first_cell[3], length;

  HALOCONV_DEVICE Unit(const Params& p, int number) {
    first_cell[kColumn] = take_digit(number, p.column_tiles) * p.tile_columns.value;
    first_cell[kRow] = take_digit(number, p.row_tiles) * p.tile_rows;
    first_cell[kMarch] = take_digit(number, p.segments) * p.segment_cells;
    phase = take_digit(number, p.phases);
    outer = number;
    length = lesser(p.segment_cells, p.march_cells - first_cell[kMarch]);
  }
};

// An element of a tensor.
struct Point {
  int outer, channel, at[3];

  HALOCONV_DEVICE bool lies_in(const Window& w) const {
    return within(at[0], w.sizes[0]) && within(at[1], w.sizes[1]) && within(at[2], w.sizes[2]);
  }
  HALOCONV_DEVICE i64 offset_in(const Window& w) const {
    return outer * w.outer_stride + channel * w.channel_stride + at[0] * w.strides[0] + at[1] * w.strides[1] +
           at[2] * w.strides[2];
  }
};

constexpr int kOutside = -1;

// The part of a tensor that a unit covers.
template <class Fold>
struct Tile {
  const Window& window;
  Point corner;
  int channels;
  u32 shared;

  HALOCONV_DEVICE Tile(const Window& w, const Role& role, const Unit& unit)
      : window(w), corner{unit.outer, role.first_channel(w), {}}, channels(role.channels(w)), shared(role.shared) {
    corner.at[kMarch] = unit.first_cell[kMarch] * w.cell_steps[kMarch] + w.origins[kMarch] + unit.phase;
    corner.at[kRow] = unit.first_cell[kRow] * w.cell_steps[kRow] + w.origins[kRow];
    corner.at[kColumn] = unit.first_cell[kColumn] * w.cell_steps[kColumn] * Fold::kPixels + w.origins[kColumn];
  }

  // From the start of a plane to one pixel of a wide pixel.
  HALOCONV_DEVICE int offset_of(int wide_pixel, int pixel = 0) const {
    int row = wide_pixel;
    const int column = take_digit(row, window.columns) * Fold::kPixels + pixel;
    const bool inside = row < window.rows && within(corner.at[kRow] + row, window.sizes[kRow]) &&
                        within(corner.at[kColumn] + column, window.sizes[kColumn]);
    return inside ? row * int(window.strides[kRow]) + column * int(window.strides[kColumn]) : kOutside;
  }

  // Whether a value of a step's planes is in the tensor, and if so where.
  HALOCONV_DEVICE bool find(Point& point, int step, int plane, int wide_pixel, int value) const {
    int row = wide_pixel;
    point = corner;
    point.channel += Fold::channel(value);
    point.at[kColumn] += take_digit(row, window.columns) * Fold::kPixels + Fold::pixel(value);
    point.at[kRow] += row;
    point.at[kMarch] += step * window.cell_steps[kMarch] + plane * window.plane_step;
    return row < window.rows && Fold::channel(value) < channels && point.lies_in(window);
  }
};

// Goes round the offsets of a window's buffers.
struct Ring {
  const Window& window;
  u32 offset = 0;

  HALOCONV_DEVICE explicit Ring(const Window& w) : window(w) {}
  HALOCONV_DEVICE u32 next() {
    const u32 current = offset;
    offset = offset == window.last_buffer ? 0 : offset + window.buffer_bytes;
    return current;
  }
};

// From the start of a chunk of the image's tile to a cell's first tap. Cells past the tile's end repeat the first.
HALOCONV_DEVICE int cell_offset(const Params& p, int cell) {
  int row = cell < p.tile_cells ? cell : 0;
  const int column = take_digit(row, p.tile_columns);
  const Window& w = p.image;
  return (row * w.cell_steps[kRow] * w.columns.value + column * w.cell_steps[kColumn] + p.lead) * w.pixel_bytes;
}

// From there to another tap.
HALOCONV_DEVICE int tap_offset(const Params& p, int plane, int row, int column) {
  return plane * p.image.plane_bytes + row * p.row_tap_bytes + column * p.column_tap_bytes;
}

}  // namespace haloconv::kernels::grouped
