#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "core/problem.hpp"
#include "plan/choice.hpp"

namespace haloconv::testing {

// Where a problem runs.
struct Target {
  enum class Kind { cpu, emulator, gpu };
  Kind kind = Kind::cpu;
  std::string config;  // Forced, as in plan::Constraints.
  core::Gpu emulated;  // With few multiprocessors, small problems give each block several tiles.
  int threads = 0;
  std::string overlay;  // For the emulator: a folder whose headers take the place of those in kernels/.
};

Target on_cpu(std::string config = {});
Target on_emulator(std::string config = {}, int arch = 90, int multiprocessors = 3);
Target on_gpu(std::string config = {});
bool has_gpu();

plan::Choice choice_for(const core::Problem& problem, const Target& target);
// One of the configs that the target's family offers. Nothing if there is none, or the problem is invalid or empty.
std::optional<core::Config> any_candidate(const core::Problem& problem, const Target& target, std::mt19937_64& random);

struct Trial {
  std::uint64_t seed = 1;
  double alpha = 1, beta = 0;  // A problem with a residual takes beta as 0.
  bool prepack = false;
};

struct Job {
  core::Problem problem;
  Target target;
};

// Compiles the kernels of all the jobs on all cores. A job that cannot be planned is left to fail when it runs.
void compile_ahead(const std::vector<Job>& jobs);

}  // namespace haloconv::testing
