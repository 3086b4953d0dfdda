#pragma once

#include <span>

#include "core/convolution.hpp"
#include "transform/params.h"

namespace haloconv::cuda::transform {

using kernels::transform::Matrix;

// Winograd's algorithm along one axis, for three taps. With one term it only converts, and serves any filter.
// Each tensor has a matrix that makes its terms. That of the result is used transposed, and has the weights.
struct Algorithm {
  int terms;
  int step;  // Outputs of a line; in a weight gradient, elements of y.
  Matrix image, other, result;

  Algorithm(int terms, core::Pass pass);
};

// The numbers of terms whose error stays within the bound of fast math.
std::span<const int> terms_allowed(core::DType type, core::Pass pass, int arch);

// By which a term can exceed the largest element.
int growth_bits(const Matrix& matrix);

}  // namespace haloconv::cuda::transform
