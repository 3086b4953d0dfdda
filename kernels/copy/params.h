#pragma once

#include "common/divisor.h"

// x is Operands::image, x2 is Operands::other, and y is Operands::output. core/copy.hpp defines the operation.
namespace haloconv::kernels::copy {

constexpr int kBlockThreads = 256, kOuterAxes = 4;
// A thread's accesses along one row.
constexpr int kTurns = 4;
constexpr int kTileElements = 4096;

// Numbered as core's are.
enum Mapping : int { kUnmapped, kConstant, kReplicate, kReflect, kNearest, kLinear };
enum Combine : int { kAlone, kMultiply, kDivide };

struct Axis {
  Divisor size;  // Of y.
  int x_size;
  i64 x_stride, x2_stride, y_stride;
  int pad, offset;
  Divisor step, divisor;
  double scale, half;
  float scale_f32, inverse_scale, half_f32;
};

// y is a stack of rows along its fastest axis. `lanes` threads share a row, and take its slots in turn.
struct RowParams {
  Axis row, outer[kOuterAxes];
  int outer_axes;
  Divisor lanes;
  int threads;
  double fill;
};

// y is a stack of rows along its fastest axis with a map. A position of a row holds the `inner` axis, which has none.
struct BlendParams {
  Axis inner, row, outer[kOuterAxes];
  Divisor vectors, slots, bands;  // Threads along the inner axis, the row and the banded axis.
  int band, threads;
};

// x is adjacent along one axis, and y along another.
struct TransposeParams {
  Axis along_x, along_y, outer[kOuterAxes - 1];
  Divisor x_tiles, y_tiles;
  double fill;
};

}  // namespace haloconv::kernels::copy
