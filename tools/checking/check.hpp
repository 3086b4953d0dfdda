#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "checking/workload.hpp"
#include "plan/plan.hpp"

namespace haloconv::checking {

struct Options {
  Values values = Values::real;
  std::uint64_t seed = 1;
  core::Index samples = 0;  // Elements to compare; 0 means as many as take about half a second on one core.
};

struct Report {
  core::Index elements = 0, compared = 0;
  double relative_error = 0;  // The norm of the differences over the norm of the reference.
  double tolerance_used = 0;  // At worst, of what is allowed beyond the final rounding. 0 with exact values.
  std::string failure;        // What is wrong, and where.

  bool passed() const { return failure.empty(); }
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
