#pragma once

#include <string>
#include <vector>

#include "checking/sample.hpp"
#include "checking/workload.hpp"
#include "cpu/fused_reference.hpp"

namespace haloconv::checking {

struct Report {
  core::Index elements = 0, compared = 0;
  double relative_error = 0;  // The norm of the differences over the norm of the reference.
  double tolerance_used = 0;  // At worst, of what is allowed beyond the final rounding. 0 with exact values.
  std::string failure;        // What is wrong, and where.

  bool passed() const { return failure.empty(); }
};

// What the float64 reference gives for a sample of a workload's output, or of its x2_gradient.
class Expectation {
 public:
  Expectation(const core::Problem& problem, const core::Parameter& output, const Workload& workload, Values values,
              core::Index count, std::uint64_t seed);

  const core::Parameter& output() const { return output_; }
  const std::vector<Sample>& samples() const { return samples_; }
  // `actual` has one value for each sample.
  Report compare(const std::vector<double>& actual, bool tensor_cores) const;

 private:
  core::Problem problem_;
  core::Parameter output_;
  Values values_;
  std::vector<Sample> samples_;
  std::vector<cpu::Sum> expected_;
};

// One for each output but the moments.
std::vector<Expectation> expectations_of(const core::Problem& problem, const Workload& workload, Values values,
                                         core::Index count, std::uint64_t seed);

// How much longer the reference takes for an element than it does without the problem's fusions.
double cost_of_fusions(const core::Problem& problem);

// Compares the moments of up to `count` channels with those of the output as it is stored. Empty if they agree.
std::string fault_of_moments(const core::Problem& problem, const Workload& workload, core::Index count,
                             std::uint64_t seed);

// As an index into the output in PyTorch's axis order.
std::string index_text(const core::Problem& problem, const Position& position);

}  // namespace haloconv::checking
