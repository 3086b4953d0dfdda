#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "checking/expectation.hpp"
#include "plan/plan.hpp"

namespace haloconv::checking {

struct Options {
  Values values = Values::real;
  std::uint64_t seed = 1;
  core::Index samples = 0;  // Elements to compare; 0 means as many as take about half a second on one core.
};

// Runs on seeded inputs and compares with the float64 reference. Whatever the sample, every element must have been
// written, and nothing around the output or the workspace. Host memory stays small when the device is a GPU.
Report check(const plan::Plan& plan, const Options& options = {});

// The same for anything else that claims to compute a problem.
struct Subject {
  core::Problem problem;
  int device = plan::kCpuDevice;
  core::Index workspace_bytes = 0;
  bool tensor_cores = false;
  std::function<void(const core::Arguments&)> run;
};
Report check(const Subject& subject, const Options& options = {});

}  // namespace haloconv::checking
