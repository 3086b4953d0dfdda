#pragma once

#include <cmath>

#include "core/convolution.hpp"

namespace haloconv::checking {

// How far a correct output may lie from the float64 result.
struct Tolerance {
  double final_rounding = 0;  // Relative, and a strict bound.
  double within_sum = 0;      // Relative to the result plus a typical output.
  double typical_output = 0;

  double for_rounding(double expected) const { return final_rounding * std::abs(expected); }
  double for_summing(double expected) const { return within_sum * (std::abs(expected) + typical_output); }
};

// For the inputs of Values::real.
Tolerance tolerance_for(const core::Convolution& convolution, bool tensor_cores);

}  // namespace haloconv::checking
