#pragma once

#include "common/types.h"
#include "loaders/assembly.h"

// Where loaders and main loops meet. Host and device share these; the structs of ints are compile-time constants.
namespace haloconv::kernels {

// A box of an image in shared memory, as [chunk][part][plane][row][column][channel], swizzled at the width of a pixel.
// Image columns are dealt to the parts in turn, so that every `parts`-th column lies next to the one before it.
struct Patch {
  int pixel_bytes;  // 32, 64 or 128: one chunk of channels.
  int chunks, parts;
  int planes, rows, span;                 // In pixels; `span` counts the columns of all parts.
  int plane_step, row_step, column_step;  // The distance in the image between neighbours in the patch.
  int boxes;                              // Copies that one part of a long single row takes.
  int row_bytes, part_bytes;

  constexpr int chunk_bytes() const { return parts * part_bytes; }
  constexpr int bytes() const { return chunks * chunk_bytes(); }
  constexpr int offset(int chunk, int plane, int row, int column) const {
    return chunk * chunk_bytes() + u32(column) % parts * part_bytes + (plane * rows + row) * row_bytes +
           u32(column) / parts * pixel_bytes;
  }
  // A planar patch is [chunk][box][row][channel][column] instead, swizzled at the width of a box.
  constexpr int box_width_bytes() const { return 2 * span / boxes; }
  constexpr int planar_offset(int chunk, int row, int column) const {
    return chunk * part_bytes + 2 * column / box_width_bytes() * (part_bytes / boxes) + row * (row_bytes / boxes) +
           2 * column % box_width_bytes();
  }

  constexpr u32 swizzled(u32 address) const { return address ^ (address >> 3 & (pixel_bytes - 16)); }
};

enum LoaderKind : int { kTmaLoader, kPlanarLoader, kGatherLoader, kStemLoader };

// How a patch is read from global memory.
struct Access {
  int loader;                        // A LoaderKind.
  int channel_vector, pixel_vector;  // Elements in one load. At most one of them is above 1.
  int lead;                          // The patch's first column, modulo pixel_vector.
  int channels_fastest;              // Whether neighbouring threads take neighbouring channels, or pixels.
  int ragged;                        // Whether a chunk can pass the last channel.
  int pieces;                        // Of 16 bytes of channels, in one task.
  int batch;                         // Tasks that a thread keeps in flight.
  // The stem loader makes `stem_taps` columns of `stem_channels` channels into the channels of one pixel.
  int stem_taps, stem_channels, stem_dilation;
};

struct Feed {
  Patch patch;
  Access access;
  Assembly assembly;

  // The tensor maps that it takes.
  constexpr int maps() const {
    return access.loader != kTmaLoader && access.loader != kPlanarLoader ? 0 : assembly.join == kNoJoin ? 1 : 2;
  }
};

// A tensor of (sample, channel, plane, row, column).
struct Image {
  i64 sample_bytes;
  u32 channel_bytes, plane_bytes, row_bytes, column_bytes;
  int planes, rows, columns;

  constexpr bool holds(int plane, int row) const { return (u32(plane) < u32(planes)) & (u32(row) < u32(rows)); }
  constexpr u64 offset(u32 channel, u32 plane, u32 row, u32 column) const {
    return u64(channel) * channel_bytes + u64(plane) * plane_bytes + u64(row) * row_bytes + u64(column) * column_bytes;
  }
};

// The first element of a patch or tile. What lies outside the image, or from `channel_end` on, counts as zero.
struct Corner {
  int sample, channel, channel_end;
  int plane, row, column;
  bool in_second;  // Whether this is a place in the second of two joined inputs.
};

// What is known of an Assembly only at run time.
struct AssemblyParams {
  Image second;
  int first_channels, front_planes;
  int planes;       // Of both inputs together.
  int scale_pitch;  // From one sample's scales to the next's.
  float slope;
};

// Finds the tensor, the plane and the channel that hold a place in the input. Rows and columns stay as they are.
constexpr Corner stored_corner(const Assembly& assembly, const AssemblyParams& p, Corner at) {
  if (assembly.depth.pads()) at.plane = assembly.depth.unpadded(at.plane, p.planes);
  if (assembly.join == kJoinPlanes) {
    at.in_second = at.plane < p.front_planes;
    at.plane -= at.in_second ? 0 : p.front_planes;
  } else if (assembly.join == kJoinChannels) {
    at.in_second = at.channel >= p.first_channels;
    at.channel -= at.in_second ? p.first_channels : 0;
    at.channel_end -= at.in_second ? p.first_channels : 0;
  }
  at.plane >>= assembly.depth.doubled && !at.in_second;
  return at;
}

// A tensor that a loader reads.
struct Source {
  const void* data;
  const TensorMap& map;
  const Image& image;
};

}  // namespace haloconv::kernels
