#pragma once

#include <functional>
#include <string>

#include "core/convolution.hpp"

namespace haloconv::checking {

// The moments of values that come in any order, in float64.
class Moments {
 public:
  void add(double value);
  // Empty if a mean and a biased variance are as near as the arithmetic of `type` explains; else what is wrong.
  std::string fault_of(core::DType type, double mean, double variance) const;

 private:
  double count_ = 0, mean_ = 0, squares_ = 0;
};

// Of one run. The outputs are read by their offsets, and the inputs are in host memory.
struct StoredValues {
  std::function<double(core::Index)> output, moments;
  core::Arguments inputs;
};

// Compares one channel's moments, or its OutputFusion::sums, with those of the output as it is stored. `channel` counts
// those of all samples. Empty if they agree.
std::string fault_of_moments(const core::Problem& problem, const StoredValues& stored, core::Index channel);

}  // namespace haloconv::checking
