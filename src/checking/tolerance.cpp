#include "checking/tolerance.hpp"

#include <algorithm>

#include "checking/bounds.hpp"
#include "checking/workload.hpp"
#include "core/roundoff.hpp"

namespace haloconv::checking {

using core::DType;

// Errors within a sum are in proportion to its partial sums, which are about as large as the result or as a typical
// output. They add like a random walk; the factor 8 puts the limit beyond ten of its deviations.
Tolerance tolerance_for(const core::Convolution& convolution, bool tensor_cores) {
  constexpr double kMargin = 8;
  constexpr double kLongestChain = 65536;  // Kernels must split longer sums on tensor cores.
  const DType type = convolution.dtype;
  const bool multiplies = convolution.pass != core::Pass::bias_gradient;
  const double terms = terms_per_output(convolution);
  const double accumulator = roundoff(type == DType::f64 ? type : DType::f32);

  double within_sum = kMargin * std::sqrt(terms) * accumulator;
  // Tensor cores round toward zero, once every 8 or 16 terms, and those errors do not cancel.
  if (tensor_cores) within_sum += std::min(terms, kLongestChain) / 4 * accumulator;
  if (tensor_cores && convolution.fp8 != core::Fp8::no) within_sum += kMargin * kFp8SummingError;
  const bool rounds_operands = type == DType::tf32 || convolution.math == core::Math::fast;
  if (multiplies && rounds_operands) within_sum += kMargin * roundoff(type);

  const double typical_output = multiplies ? 1 : std::pow(terms, 0.25);
  const double final_rounding = roundoff(type == DType::tf32 ? DType::f32 : type);
  return {final_rounding, within_sum, typical_output};
}

}  // namespace haloconv::checking
