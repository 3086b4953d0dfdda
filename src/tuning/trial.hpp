#pragma once

#include <optional>
#include <string>

#include "checking/expectation.hpp"
#include "cuda/timing.hpp"
#include "plan/plan.hpp"

namespace haloconv::tuning {

// One set of tensors, and of reference values for them, on which every candidate for a problem runs.
class Trial {
 public:
  Trial(const core::Problem& problem, int device, core::Index workspace_bytes);

  // What is wrong with the plan's output, or nothing. It compares a sample: the corners, edges and random elements.
  std::string fault_of(const plan::Plan& plan);
  double microseconds(const plan::Plan& plan) const;

 private:
  std::vector<double> sampled(const checking::Expectation& expectation) const;

  checking::Workload workload_;
  std::vector<checking::Expectation> expectations_;
  std::optional<cuda::ReplayTimer> timer_;
};

}  // namespace haloconv::tuning
