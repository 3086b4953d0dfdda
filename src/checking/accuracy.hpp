#pragma once

#include "cpu/fused_reference.hpp"

namespace haloconv::checking {

// The root-mean-square error of an output, and what its arithmetic explains. Both are relative to its sums.
class Accuracy {
 public:
  void add(const core::Problem& problem, const cpu::Sum& sum, double actual);
  void merge(const Accuracy& other);

  double error() const { return relative(errors_); }
  // For sums of so many products. That of fast math is 2.5 times that of strict math.
  double limit(const core::Problem& problem, double terms) const;

 private:
  double relative(double squares) const;

  double values_ = 0, rounding_ = 0, doubts_ = 0, errors_ = 0;  // Sums of squares.
};

}  // namespace haloconv::checking
