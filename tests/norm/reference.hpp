#pragma once

#include <vector>

#include "core/norm.hpp"

// Norms by their definitions, in float64. It shares no arithmetic with the library.
namespace haloconv::testing {

// Dense, in the order of the axes.
using Values = std::vector<double>;

// Beside each value is the size of the terms that made it, which is what its rounding errors grow with.
struct Expected {
  std::vector<long double> values;
  Values sizes;
};

struct NormInputs {
  Values x, weight, bias, residual, y_gradient, running_mean, running_variance;
  double momentum = 0.25;
};

struct NormResults {
  Values arguments;  // Of the activation.
  Expected y, statistics, running_mean, running_variance;
  Expected x_gradient, weight_gradient, bias_gradient, residual_gradient, x_gradient_sum;
};

NormResults reference_norm(const core::Norm& norm, const NormInputs& inputs);

}  // namespace haloconv::testing
