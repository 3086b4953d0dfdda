#include "checking/bounds.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/roundoff.hpp"
#include "fft/params.h"

namespace haloconv::checking {

bool Bounds::holds(double value) const {
  if (!std::isfinite(ideal)) return std::isnan(ideal) ? std::isnan(value) : value == ideal;
  return value >= low && value <= high;
}

Bounds bounds_of(const core::Problem& problem, const cpu::Sum& sum, double summing_error) {
  const core::DType type = problem.dtype;
  const core::Activation activation = output_fusion(problem).activation;
  // A part of a data gradient that is off by e may also round the other way, which costs another e at most.
  const double error = sum.doubt + summing_error * (problem.pass == core::Pass::data_gradient ? 2 : 1);
  const double stored = rounded(type, sum.value);
  const double low = rounded(type, sum.value - error), high = rounded(type, sum.value + error);
  if (!activation) return {sum.value, stored, low, high};

  const double result = cpu::activated(activation, stored);
  // A norm's own pass activates its result before it rounds.
  const double unrounded = output_fusion(problem).norm ? std::abs(sum.value - stored) + error : 0;
  const double reach =
      cpu::steepest_slope(activation) * std::max({high - stored, stored - low, unrounded}) +
      std::max(cpu::activation_error(activation, type, low), cpu::activation_error(activation, type, high));
  return {cpu::activated(activation, sum.value), rounded(type, result), rounded(type, result - reach),
          rounded(type, result + reach)};
}

double arithmetic_error(core::DType type, double terms) {
  // Rounding to nearest wanders as the root of the number of terms. Rounded tf32 operands give 3e-4; truncated, 7e-4.
  return roundoff(real_type(type)) * (2 + std::sqrt(terms)) + (type == core::DType::tf32 ? 4.5e-4 : 0);
}

double summing_error_on_integers(const core::Problem& problem, double terms) {
  const auto [kind, slope] = input_fusion(problem).activation;
  const bool in_quarters = std::abs(slope) <= 2 && 4 * slope == std::round(4 * slope);
  if (kind <= core::ActivationKind::leaky_relu && in_quarters) return 0;
  // Fast math rounds sums of inputs, and multiplies them by sums of taps.
  const int roundings = problem.math == core::Math::fast ? 4 : problem.dtype == core::DType::tf32 ? 1 : 0;
  return arithmetic_error(problem.dtype, terms) + roundings * roundoff(problem.dtype);
}

double fft_error_on_integers(const core::Problem& problem) {
  return problem.math == core::Math::fast && core::product(problem.filter) >= kernels::fft::kLeastTerms ? 1.0 / 32 : 0;
}

}  // namespace haloconv::checking
