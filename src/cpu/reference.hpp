#pragma once

#include "core/convolution.hpp"

namespace haloconv::cpu {

// The definition of every pass with no fusions, summed in float64. It shares no code with the fast kernels.
// Returns alpha * result + bias + beta * output, unrounded, for the output element at `position`
// (for the bias gradient, position[0] is the channel). It writes nothing.
double reference_element(const core::Convolution& conv, const core::Buffers& buffers, const core::Position& position);

}  // namespace haloconv::cpu
