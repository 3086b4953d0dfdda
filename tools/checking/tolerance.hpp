#pragma once

#include <cmath>

#include "core/convolution.hpp"

namespace haloconv::checking {

// How far a correct output may lie from the float64 result.
struct Tolerance {
  double relative = 0, absolute = 0;

  double at(double expected) const { return relative * std::abs(expected) + absolute; }
};

// For the inputs of Values::real.
Tolerance tolerance_for(const core::Convolution& convolution, bool tensor_cores);

}  // namespace haloconv::checking
