#pragma once

#include "common/divisor.h"
#include "fusion/axis.h"

namespace haloconv::kernels::fusion {

constexpr int kBlockThreads = 256, kVectorBytes = 16;
// The pixels of which an assembling thread moves one vector each, all in flight at once.
constexpr int kPixelsOfAThread = 4;

// For kernels that count in 32 bits, and for those that count in 64.
struct Radix {
  Divisor narrow;
  i64 wide;
};

// Moves values between the assembled tensor and one of its parts. A tile is some channels of some pixels of a sample,
// and the pixels are numbered through a box of the tensor that is written.
struct MoveParams {
  Axis axes[3];
  Radix repeats[3];
  i64 part_strides[5], assembled_strides[5];
  i64 first_channel, channels;
  i64 origin[3], pixels;
  i64 first_sample, assembled_offset;  // Of a slab: its place in the part, and where position 0 would be in it.
  Radix height, width;
  i64 tiles;
  Radix channel_tiles, pixel_tiles;
  i64 scale_stride;  // From sample to sample.
  double slope;
};

// An assembling block's shared memory holds each pixel's two offsets, then the tile if it is transposed.
constexpr int tile_pixels(int lanes) { return kBlockThreads / lanes * kPixelsOfAThread; }
// In vectors. It is odd, so that the threads of adjacent pixels use different banks.
constexpr int tile_pitch(int lanes) { return lanes | 1; }

}  // namespace haloconv::kernels::fusion
