#include "checking/accuracy.hpp"

#include <cmath>

#include "checking/bounds.hpp"

namespace haloconv::checking {

void Accuracy::add(const core::Problem& problem, const cpu::Sum& sum, double actual) {
  const core::Activation activation = output_fusion(problem).activation;
  const Bounds bounds = bounds_of(problem, sum, 0);
  values_ += sum.value * sum.value;
  rounding_ += std::pow(bounds.ideal - bounds.exact, 2);
  doubts_ += std::pow(
      cpu::steepest_slope(activation) * sum.doubt + cpu::activation_error(activation, problem.dtype, sum.value), 2);
  errors_ += std::pow(actual - bounds.exact, 2);
}

void Accuracy::merge(const Accuracy& other) {
  values_ += other.values_;
  rounding_ += other.rounding_;
  doubts_ += other.doubts_;
  errors_ += other.errors_;
}

double Accuracy::relative(double squares) const { return squares == 0 ? 0 : std::sqrt(squares / values_); }

double Accuracy::limit(const core::Problem& problem, double terms) const {
  constexpr double kLossOfFastMath = 2.5;
  const double steepest = cpu::steepest_slope(output_fusion(problem).activation);
  const double strict =
      1.02 * relative(rounding_) + relative(doubts_) +
      steepest * (arithmetic_error(problem.dtype, terms) + (problem.fp8 != core::Fp8::no ? kFp8SummingError : 0));
  return problem.math == core::Math::fast ? kLossOfFastMath * strict : strict;
}

}  // namespace haloconv::checking
