#pragma once

#include "common/divisor.h"

// Passes that turn a convolution's operands into f16 *terms*, and its sums of terms into results. Each line of a few
// elements along one axis gives one value of every term. A block takes a tile of such positions and of channels.
namespace haloconv::kernels::transform {

constexpr int kThreads = 256, kLanes = 8, kPositions = kThreads / kLanes;
// The channels of a thread: 16 bytes of a term, or of a term's sums.
constexpr int kTermChannels = 8, kSumChannels = 4;
constexpr int kMostTerms = 6;

// Whole numbers, so that small integers stay exact.
struct Matrix {
  int rows, columns, divisor;
  int at[kMostTerms][kMostTerms];
};

// A box of an operand or of the result, as (sample, channel, plane, row, column). A filter's samples are its outputs.
struct Box {
  i64 origin, strides[5], line_stride;  // In elements.
  int samples, channels;
  Divisor positions[3];
  // Along this spatial axis, the line of position i starts at i * step - pad, and the box has `length` elements.
  int axis, step, pad, length;
  int scales_channels;  // Whether each channel of an operand has a scale, or each sample.
};

// Terms are dense in their positions, and channels-last.
struct Params {
  Box box;
  i64 pitch, term_stride;
  Divisor channel_tiles;
  int positions, channels;  // Of a term. It may have more samples and channels than the box, which are zero.
  float slope;
};

// A block takes a range of one sample's positions, or of all samples' if channels have the scales.
struct MeasureParams {
  Box box;
  Divisor channel_tiles, ranges;
  int positions, range_positions;
  int follows_other, unused;  // Whether the other operand has a verdict already.
};
constexpr int kSharesOfASample = kLanes * kTermChannels / 32;  // From each block.

struct ScaleParams {
  int shares;
  int growth_bits;  // By which a term can exceed the largest element.
};

}  // namespace haloconv::kernels::transform
