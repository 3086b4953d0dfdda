#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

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

// Checks one after another. The inputs and the reference take most of the time, so those of the last problem are kept.
class Checker {
 public:
  explicit Checker(const Options& options) : options_(options) {}

  Report check(const plan::Plan& plan);
  Report check(const Subject& subject);

 private:
  struct Prepared {
    core::Problem problem;
    int device;
    Workload workload;
    std::vector<Expectation> expectations;
  };

  std::unique_ptr<Prepared> prepared_for(const Subject& subject);

  Options options_;
  std::unique_ptr<Prepared> last_;
};

}  // namespace haloconv::checking
