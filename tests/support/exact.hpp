#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <string>

#include "core/device.hpp"
#include "core/problem.hpp"

namespace haloconv::testing {

// Where a problem runs.
struct Target {
  enum class Kind { cpu, emulator, gpu };
  Kind kind = Kind::cpu;
  std::string config;  // Forced, as in plan::Constraints.
  core::Gpu emulated;  // With few multiprocessors, small problems give each block several tiles.
  int threads = 0;
};

Target on_cpu(std::string config = {});
Target on_emulator(std::string config = {}, int arch = 90, int multiprocessors = 3);
Target on_gpu(std::string config = {});
bool has_gpu();

struct Trial {
  std::uint64_t seed = 1;
  double alpha = 1, beta = 0;
  bool prepack = false;
};

// Runs on small integers, thinned so that every sum is exact, and compares with the reference for equality.
// Outputs, workspace and the gaps of strided views start as NaN, and guard zones must come back untouched.
::testing::AssertionResult is_exact(const core::Problem& problem, const Target& target, const Trial& trial = {});

// Puts one NaN into the image: it must reach its receptive field and nothing else.
::testing::AssertionResult confines_nan(const core::Problem& problem, const Target& target, std::uint64_t seed = 1);

// A small valid problem of any pass, rank, type, layout and geometry.
core::Problem random_problem(std::mt19937_64& random);

}  // namespace haloconv::testing
