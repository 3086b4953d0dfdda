#pragma once

#include "common/divisor.h"
#include "common/team.h"

// x is Operands::image, the gradient of y is Operands::other, and Operands::output is y or the gradient of x.
namespace haloconv::kernels::norm {

constexpr int kBlockThreads = 256;
constexpr int kSumsPitch = 4;  // Numbers in the scratch for a backward pass's three sums.

// Of Operands::extra, where kResidual and kMoments keep their places. The momentum is Operands::alpha.
enum Slot : int {
  kWeight = 0,
  kStatistics = 1,
  kRunningMean = 2,
  kRunningVariance = 4,
  kShiftFactor = 3,  // The scales are then the output.
  // In the backward pass.
  kWeightGradient = 2,
  kBiasGradient = 4,
  kResidualGradient = 5,
  kXGradientSum = 6,
  kGivenSums = 3,  // Only without a residual.
  // With saved statistics, in either pass.
  kSavedMean = 5,
  kSavedSpread = 6,
};

// How a position becomes a pixel: along one axis, or through three with 32-bit or 64-bit division.
enum Indexing : int { kLinear, kNarrowDigits, kWideDigits };

struct Strides {
  i64 sample, channel;
  i64 pixel[3];  // The fastest first.
};

// A tensor is a stack of matrices, one a sample: positions by slots. A thread moves one vector at a time, which is some
// channels of a pixel if channels are innermost, and otherwise some pixels of a channel.
// A block takes `columns` slots at a time, and `rows` positions at a time out of one chunk.
struct Walk {
  Strides x, y, residual, x_gradient, residual_gradient;  // pixel[0] steps by a position.
  i64 positions, chunk;
  i64 sizes[2];  // Of the first two pixel axes, in positions.
  Divisor radices[2];
  Divisor splits, column_blocks;
  int channels, columns, rows;
};

// Where each mean and variance is: dense pairs in a slot, the two running arrays, or the two saved arrays, of which
// the second holds inverse deviations or variances.
enum class Source : int { none, statistics, moments, running, scratch, saved, saved_variance };

// What each channel is normalised by, multiplied by and shifted by.
struct Terms {
  Source source;
  int statistics_per_sample;  // 0 if samples share them.
  Divisor group;              // Channels that share a statistic.
  int parameters_per_sample;  // 0 if samples share them.
  bool weight, bias, narrow;  // Narrow parameters are in the tensor's type.
  bool saves, narrow_saved, y_scale;
  double eps, factor, slope;
};

struct SweepParams {
  Walk walk;
  Terms terms;
  bool in_place;       // x is Operands::output.
  Source destination;  // Of the moments.
  // In the backward pass: which outputs are wanted, and where the scratch holds corrections or pixels' scales.
  bool x_gradient, residual_gradient, corrected;
  i64 scratch_offset;
  i64 means_offset;  // From the pixels' scales to their means.
};

struct FactorsParams {
  Terms terms;
  i64 count, channels;
};

// A pixel is scaled by rsqrt(squares * weight + eps), or by `limit` if that is less.
struct PixelParams {
  SweepParams sweep;
  double weight, eps, limit;
  bool keeps_scales;
};

// Partial sums lie as [sample][channel][split]. A team pools those of `width` adjacent channels, of one or all samples.
struct Pool {
  Teams teams;
  i64 sets;
  int members, channels;
  Divisor splits, width;
  i64 pixels, chunk_pixels;  // Of a sample, and of each split but the last.
};

struct PoolMomentsParams {
  Pool pool;
  Source source, destination;
  bool updates_running, narrow;
  double unbias;
};

enum class XGradientSum : int { unwanted, zero, direct, corrected };

// The first `correction_blocks` blocks make the corrections, and the others the gradients of the parameters.
struct PoolGradientsParams {
  Pool corrections, parameters;
  int correction_blocks;
  Terms terms;
  bool weight_gradient, bias_gradient;
  XGradientSum x_gradient_sum;
  i64 scratch_offset;  // Of the corrections.
  double inverse_count;
  i64 given_sums;  // If they are given: from those of g * x to those of g.
};

}  // namespace haloconv::kernels::norm
