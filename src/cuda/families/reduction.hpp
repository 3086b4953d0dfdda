#pragma once

#include <array>
#include <limits>
#include <vector>

#include "core/convolution.hpp"
#include "cuda/recipe.hpp"

// The host's side of kernels/reduction, which ends every family's split-K.
namespace haloconv::cuda {

// Bytes of an accumulator.
constexpr core::Index sum_bytes(core::DType type) { return type == core::DType::f64 ? 8 : 4; }

// Gives a Spec what epilogues::EpilogueOf reads beside T.
Kernel with_epilogue(Kernel kernel, const core::OutputFusion& fusion);

Kernel reduction_kernel(core::DType output, const core::OutputFusion& fusion = {});

// How one array of partial sums maps to the output. See kernels::reduction::Params.
struct PartialLayout {
  static constexpr core::Index kMostElements = (core::Index{1} << 31) - (1 << 16);
  struct Digit {
    core::Index radix, stride = 0, row_step = 0, column_step = 0, tap_step = 0;
  };

  std::vector<Digit> digits;  // The fastest first.
  core::Index count, first = 0, origin = 0;
  core::Index rows = kMostElements, columns = kMostElements, row_taps = kMostElements;
  core::Index column_stride = 0, wrap = kMostElements, wrap_stride = 0;
  core::Index taps = 1;  // If an array is made of [taps][kLine].
  int align = 0;         // Of the output, in bytes, if it is known.
};

Launch sum_partials(core::DType type, const PartialLayout& layout, core::Index partials,
                    const core::OutputFusion& fusion = {});

// A tensor's axes, the fastest first.
using AxisOrder = std::array<int, 5>;

// Of a dense copy of `output`, with its axes in that order.
PartialLayout dense_layout(const core::View& output, const AxisOrder& order, int align);

// Ends a recipe whose last launch writes `partials` dense copies of `output` to the scratch, as accumulators, with
// their axes in `order`. It sizes the scratch for them.
void add_sum_of_partials(Recipe& recipe, core::DType type, const core::View& output, const AxisOrder& order,
                         core::Index partials, int align = 0, const core::OutputFusion& fusion = {});

}  // namespace haloconv::cuda
