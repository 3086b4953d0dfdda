#pragma once

#include <string>
#include <vector>

#include "checking/sample.hpp"
#include "checking/workload.hpp"

namespace haloconv::checking {

struct Report {
  core::Index elements = 0, compared = 0;
  double relative_error = 0;  // The norm of the differences over the norm of the reference.
  double tolerance_used = 0;  // At worst, of what is allowed beyond the final rounding. 0 with exact values.
  std::string failure;        // What is wrong, and where.

  bool passed() const { return failure.empty(); }
};

// What the float64 reference gives for a sample of a workload's output.
class Expectation {
 public:
  Expectation(const core::Problem& problem, const Workload& workload, Values values, core::Index count,
              std::uint64_t seed);

  const std::vector<Sample>& samples() const { return samples_; }
  // `actual` has one value for each sample.
  Report compare(const std::vector<double>& actual, bool tensor_cores) const;

 private:
  core::Problem problem_;
  Values values_;
  std::vector<Sample> samples_;
  std::vector<double> expected_;
};

// As an index into the output in PyTorch's axis order.
std::string index_text(const core::Problem& problem, const Position& position);

}  // namespace haloconv::checking
