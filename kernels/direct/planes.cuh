#pragma once

#include "common/divisor.cuh"
#include "direct/patch.cuh"

// Any convolution as a sum over planes. A plane is one channel of the image with a small, dense rectangle of taps.
namespace haloconv::kernels::direct {

// The first cell of a tile. Its rows are of one phase.
struct Tile {
  int sample, depth, row, column;
};

// The channel within its group, and the first tap on each axis.
struct Plane {
  int channel, depth_tap, row_tap, column_tap;
};

template <Shape S>
struct Planes {
  // Neighbours share their input in L2: most of all along the depth, where nothing is shared on chip.
  HALOCONV_DEVICE static Tile tile_of(int number, const Params& p) {
    constexpr int kPhases = S.row.phases(), kRows = S.tiling.rows();
    const int phase = u32(number) % kPhases;
    number = u32(number) / kPhases;
    const int column = take_digit(number, p.column_tiles) * S.tiling.columns;
    const int depth = take_digit(number, p.depth_tiles);
    const int row = take_digit(number, p.row_tiles) * kRows * kPhases + phase;
    return {number, depth, row, column};
  }

  HALOCONV_DEVICE static Plane plane_of(int number, const Tile& tile, const Params& p) {
    constexpr Shape s = S;
    const int channel = s.planes_per_channel() > 1 ? take_digit(number, p.image_channels) : number;
    const auto take = [&](u32 radix) {
      const int digit = u32(number) % radix;
      number = u32(number) / radix;
      return digit;
    };
    const int residue = take(s.row.residues()), depth_tap = take(s.depth.cell_taps()) * s.depth.gap();
    const int row_tap = take(s.row_chunks()) * s.tiling.row_taps * s.row.tap_step() + residue;
    return {channel, s.depth.first_tap(tile.depth, p.pads[0]) + depth_tap,
            s.row.first_tap(tile.row, p.pads[1]) + row_tap, take(s.column_chunks()) * s.tiling.column_taps};
  }

  // A bit for each row of the plane at which the filter has that column.
  HALOCONV_DEVICE static u32 row_taps(const Plane& plane, int column) {
    constexpr Shape s = S;
    const int column_tap = plane.column_tap + column;
    if (s.has_ragged_columns() && column_tap >= s.column.taps) return 0;
    if (s.depth.spread > 1 && plane.depth_tap >= s.depth.taps) return 0;
    if (!s.has_ragged_rows()) return ~0u;
    return steps_before<s.row.tap_step() * s.column.taps>(s.area - plane.row_tap * s.column.taps - column_tap);
  }

  // Where the filter has that tap of the plane. For other taps it may wrap around.
  HALOCONV_DEVICE static int weight_offset(const Filter& filter, u32 group, u32 cell_channel, const Plane& plane,
                                           u32 row, u32 column) {
    constexpr int kTapStep = S.row.tap_step();
    return filter.origin + group * filter.group_stride + cell_channel * filter.cell_channel_stride +
           u32(plane.channel) * filter.image_channel_stride + u32(plane.depth_tap) * filter.strides[0] +
           (plane.row_tap + row * kTapStep) * filter.strides[1] + (plane.column_tap + column) * filter.strides[2];
  }

  // The first column of the image that the cells from this one on read, with the taps from that one on.
  HALOCONV_DEVICE static int first_column(int cell, int column_tap, const Params& p) {
    constexpr Axis column = S.column;
    return column.position(cell, column_tap, p.pads[2]);
  }

  // Whether a thread with the tile's rows from `row` on would read only padding. Half of a long causal filter does.
  HALOCONV_DEVICE static bool is_padding(const Plane& plane, const Tile& tile, int row, const Params& p) {
    constexpr Shape s = S;
    if (s.row_chunks() == 1) return false;
    const int first = s.row.position(tile.row, plane.row_tap, p.pads[1]) + row * s.row.spacing();
    const int last = first + (s.tiling.lane_rows + s.tiling.row_taps - 2) * s.row.spacing();
    if (s.image.wrap == 0) return last < 0 || first >= p.image.sizes[1];
    return last * s.image.wrap +
                   first_column(tile.column + s.tiling.columns, plane.column_tap + s.tiling.column_taps, p) <
               0 ||
           first * s.image.wrap + first_column(tile.column, plane.column_tap, p) >= p.image.sizes[2];
  }

  // The planes from `first_plane` on, of each of the block's groups.
  template <class T>
  HALOCONV_DEVICE static void load_image(u32 to, const Operands& operands, const Params& p, const Tile& tile,
                                         int first_group, int first_plane) {
    constexpr int kThreads = S.tiling.threads();
    load_patch<S.image, kThreads>(to, static_cast<const T*>(operands.image), p.image, [&](u32 slot) {
      constexpr Shape s = S;
      const int group = first_group + slot / s.tiling.planes, number = first_plane + slot % s.tiling.planes;
      const Plane plane = plane_of(number, tile, p);
      return Corner{tile.sample,
                    group * p.image.channels + plane.channel,
                    s.depth.position(tile.depth, plane.depth_tap, p.pads[0]),
                    s.row.position(tile.row, plane.row_tap, p.pads[1]),
                    first_column(tile.column, plane.column_tap, p),
                    bool((group < p.groups) & (number < p.planes))};
    });
  }
};

// Takes the lowest digit off a thread's index.
template <int Radix>
HALOCONV_DEVICE int take_place(u32& thread) {
  const int digit = thread % Radix;
  thread /= Radix;
  return digit;
}

}  // namespace haloconv::kernels::direct
