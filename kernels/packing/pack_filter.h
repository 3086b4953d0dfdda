#pragma once

#include "common/divisor.h"

namespace haloconv::kernels::packing {

// A thread packs one piece: 16 bytes of input channels for one output channel and one tap.
struct PackFilterParams {
  enum Digit { kPiece, kColumn, kSlice, kGroup, kDepthTap, kRowTap, kColumnTap, kDigits };
  static constexpr int kThreads = 256;

  // Threads are numbered in the filter's memory order, so that their reads fall together.
  int count;
  Divisor weights[kDigits], radices[kDigits];
  // But two neighbours may differ in kPiece or kColumn, whichever is adjacent when packed, and so write a whole sector.
  int in_twos, adjacent_digit;
  int whole;  // Whether every piece is 16 aligned bytes of the filter.

  i64 from_first, from_strides[kDigits];  // In elements; flipped taps run backwards. Not for pieces and columns.
  i64 input_stride, output_stride;
  i64 to_strides[kDigits];  // In pieces, within a chunk.
  i64 chunk_stride;
  Divisor pieces_per_chunk;
  int inputs, outputs, slice;  // Channels of a group, and of a slice.
  int channel_vector;          // Of the epilogue.
  // For the stem loader: `inputs` counts taps by channels.
  Divisor stem_channels;
  i64 stem_tap_stride;
  // Along a paired axis, one thread reads all three taps and writes all terms.
  i64 paired_stride, term_stride;
};

}  // namespace haloconv::kernels::packing
