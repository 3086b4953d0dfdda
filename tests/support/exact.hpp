#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <random>

#include "core/problem.hpp"
#include "support/target.hpp"

// Each check's message starts with the config that ran. A fault, a refusal or any other error is a failure.
// Where the reference would take more than about a second, it is computed for an even sample of the output, as the
// message then says, and the rest is only checked to be finite.
namespace haloconv::testing {

class Experiment;

// Runs on small integers, thinned so that every sum is exact, and compares with the reference for equality.
// Where an activation leaves fractions, each element must lie within the bounds of its arithmetic instead.
// Outputs, workspace and the gaps of strided views start as NaN, and guard zones must come back untouched.
::testing::AssertionResult is_exact(const core::Problem& problem, const Target& target, const Trial& trial = {});

// The same on values that the caller has set.
::testing::AssertionResult is_exact(Experiment& experiment, const Target& target);

// Puts one NaN into the image, or with an even seed into x2: it must reach its receptive field and nothing else.
::testing::AssertionResult confines_nan(const core::Problem& problem, const Target& target, std::uint64_t seed = 1);

// Runs twice on real values. The bits must repeat, and the error must be no more than the type's arithmetic explains.
::testing::AssertionResult is_accurate_and_repeatable(const core::Problem& problem, const Target& target,
                                                      std::uint64_t seed = 1);

// A small valid problem of any pass, rank, type, layout and geometry.
core::Problem random_problem(std::mt19937_64& random);
// The same with some fusions, of which at least one affects its pass.
core::Problem random_fused_problem(std::mt19937_64& random);

}  // namespace haloconv::testing
