#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "core/norm.hpp"
#include "support/target.hpp"

namespace haloconv::testing {

struct NormData {
  std::uint64_t seed = 1;
  double mean = 0.5, spread = 1;
  double first = 0;  // Added to the first pixel.
  bool in_place = false;
};

std::string describe(const core::Norm& norm);

// Runs the forward pass, and then the backward pass if the norm wants gradients. Each runs twice, and must give the
// same bits. Every result must be the rounding of a value within a few errors of its accumulator of the reference.
// Inputs, gaps and guard zones must come back unchanged.
::testing::AssertionResult is_accurate(const core::Norm& norm, const Target& target, const NormData& data = {});

// The same for what completes a convolution's output, which lies as x does: the activation, and perhaps `moments`.
::testing::AssertionResult finishes_accurately(const core::Norm& norm, const Target& target, const NormData& data = {});

// The forward pass that writes scales and shifts in place of y.
::testing::AssertionResult has_accurate_factors(const core::Norm& norm, const Target& target,
                                                const NormData& data = {});

}  // namespace haloconv::testing
