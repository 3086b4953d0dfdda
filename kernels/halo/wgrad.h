#pragma once

#include "halo/axis.h"
#include "loaders/patch.h"
#include "pipeline/warp_roles.h"
#include "reduction/params.h"

namespace haloconv::kernels::halo {

// In the scratch a dw tile is [window][y channel][tap][x channel of the window].
constexpr int kWindow = reduction::kLine;

// The compile-time constants of halo/wgrad.cuh. A block sums one dw tile of the weight gradient: the channels of its
// two patches, by the taps that they cover. A product has 64 rows of y's channels and many columns of x's.
struct WgradShape {
  int depth_taps;  // Above 1, planes of x stay in the ring for that many steps.
  Axis height, width;
  // If y's patch has under 64 channels, a product's rows can hold it at several row shifts. The tiles then walk the
  // rows of x, and y's patch has the border.
  int row_shifts;
  int stages;
  Feed x, y;
  WarpRoles roles;
  int in_place;  // Whether a dw tile has one split and one chain, and goes straight to the gradient.

  constexpr int row_groups() const { return (height.taps + row_shifts - 1) / row_shifts; }
  // A product's columns are the taps of a filter row, or with one tap the chunks of x.
  constexpr int x_parts() const { return width.taps == 1 ? 1 : x.patch.chunks; }
  constexpr int products() const { return depth_taps * row_groups() * y.patch.chunks * x_parts(); }
  // A warpgroup that serves one depth tap rests while that lies on a plane of zeros. With any other loader, the
  // products are not what limits the speed, and the test costs more than it saves.
  constexpr bool skips_padding() const {
    return depth_taps > 1 && roles.consumers % depth_taps == 0 && x.access.loader == kTmaLoader &&
           !x.assembly.moves_planes();
  }
  constexpr int x_channels() const { return x.patch.chunks * x.patch.pixel_bytes / 2; }
  constexpr int y_channels() const { return y.patch.chunks * y.patch.pixel_bytes / 2; }
  constexpr int columns() const { return width.taps * x_channels() / x_parts(); }
  constexpr int taps() const { return depth_taps * height.taps * width.taps; }
  constexpr int dw_tile() const { return y_channels() * taps() * x_channels(); }
  constexpr int dw_tile_offset(int y_channel, int tap, int x_channel) const {
    return ((x_channel / kWindow * y_channels() + y_channel) * taps() + tap) * kWindow;
  }
  constexpr int barrier_bytes_per_stage() const { return x.assembly.changes_values() ? 24 : 16; }
  constexpr int x_bytes() const { return (x.patch.bytes() + 1023) / 1024 * 1024; }
  constexpr int stage_bytes() const { return x_bytes() + (y.patch.bytes() + 1023) / 1024 * 1024; }
};

// Numbers the dw tiles: outer taps fastest, then channels, then groups.
struct DwTiles {
  int first;      // Of this launch.
  Divisor count;  // Of this launch.
  Divisor depth_taps, row_taps, column_taps, x_blocks, y_blocks;
  int x_per_group, y_per_group;
};

// Strides in elements.
struct Gradient {
  i64 first_tap, group_stride, y_stride, x_stride, tap_strides[3];

  constexpr i64 offset(int group, int y_channel, int depth_tap, int row_tap, int column_tap) const {
    return first_tap + group * group_stride + y_channel * y_stride + depth_tap * tap_strides[0] +
           row_tap * tap_strides[1] + column_tap * tap_strides[2];
  }
};

struct WgradParams {
  Image x, y;
  DwTiles dw_tiles;
  Walk depth, height, width;  // The depth's `tiles` are segments.
  int depth_stride, segment;
  int items, splits;
  int swapped;      // Whether x is Operands::other, and y the image.
  int chain_items;  // Items after which the sums move to memory.
  AssemblyParams assembly;
  Gradient gradient;
};

}  // namespace haloconv::kernels::halo
