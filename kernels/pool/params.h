#pragma once

#include "common/divisor.h"

// core/pool.hpp defines the operation. Operands::image is read and Operands::output written. The indices of maxima are
// Operands::other in a gradient, and else the first extra operand.
namespace haloconv::kernels::pool {

constexpr int kBlockThreads = 256;

struct Window {
  int size, stride, pad;

  // Position i lies only in the windows from i / stride - before() to i / stride + after().
  constexpr int before() const { return (size - 1 - pad) / stride; }
  constexpr int after() const { return (stride - 1 + pad) / stride; }
  constexpr bool has_tap(int tap) const { return tap >= 0 && tap < size; }
};

// A tensor is [image][depth][height][width][channel]. With channels first, each channel is an image of its own.
struct PoolParams {
  int x_size[3], y_size[3], channels;
  Divisor vectors, slots, bands, planes;  // Threads along the axes of the result.
  int threads;
  bool counts_padding;
};

}  // namespace haloconv::kernels::pool
