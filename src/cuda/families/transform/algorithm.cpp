#include "cuda/families/transform/algorithm.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace haloconv::cuda::transform {
namespace {

using kernels::transform::kMostTerms;

// The last term is the point at infinity.
constexpr int kPoints[kMostTerms - 1] = {0, 1, -1, 2, -2};

struct Interpolation {
  Matrix image;
  int divisor, weights[kMostTerms];
};

constexpr Interpolation kOneTerm{{1, 1, 1, {{1}}}, 1, {1}};
constexpr Interpolation kFourTerms{
    {4, 4, 1, {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}}}, 2, {2, 1, 1, 2}};
constexpr Interpolation kSixTerms{{6,
                                   6,
                                   1,
                                   {{4, 0, -5, 0, 1, 0},
                                    {0, -4, -4, 1, 1, 0},
                                    {0, 4, -4, -1, 1, 0},
                                    {0, -2, -1, 2, 1, 0},
                                    {0, 2, -1, -2, 1, 0},
                                    {0, 4, 0, -5, 0, 1}}},
                                  24,
                                  {6, -4, -4, 1, 1, 24}};

// Evaluates a polynomial with so many coefficients at each point.
Matrix vandermonde(int terms, int coefficients) {
  Matrix matrix{terms, coefficients, 1, {}};
  for (int term = 0; term < terms - 1; ++term) {
    for (int i = 0, power = 1; i < coefficients; ++i, power *= kPoints[term]) matrix.at[term][i] = power;
  }
  matrix.at[terms - 1][coefficients - 1] = 1;
  return matrix;
}

}  // namespace

Algorithm::Algorithm(int terms, core::Pass pass) : terms(terms), step(std::max(terms - 2, 1)), result{} {
  const Interpolation& interpolation = terms == 1 ? kOneTerm : terms == 4 ? kFourTerms : kSixTerms;
  Matrix written = vandermonde(terms, step);
  image = interpolation.image;
  other = vandermonde(terms, terms - step + 1);
  if (pass == core::Pass::weight_gradient) std::swap(other, written);
  result = {written.columns, terms, interpolation.divisor, {}};
  for (int term = 0; term < terms; ++term) {
    for (int i = 0; i < written.columns; ++i) result.at[i][term] = interpolation.weights[term] * written.at[term][i];
  }
}

// Six terms multiply the error of f16 by over four, so they suit only bf16, which has three bits fewer. Forward, the
// main loops have a way of their own with four, which makes no pass over memory.
std::span<const int> terms_allowed(core::DType type, core::Pass pass, int arch) {
  static constexpr int kTerms[] = {6, 1, 4};
  const std::span all(kTerms);
  const bool is_wgrad = pass == core::Pass::weight_gradient;
  switch (type) {
    case core::DType::bf16: return all.first(arch < 80 ? 2 : 1);
    case core::DType::f16: return all.last(is_wgrad ? 1 : 0);
    // Before sm_80, strict math computes it as f32.
    case core::DType::tf32: return all.subspan(1, arch < 80 ? 0 : is_wgrad ? 2 : 1);
    default: return {};
  }
}

int growth_bits(const Matrix& matrix) {
  int most = 2;  // A main loop may add pairs.
  for (const auto& row : matrix.at) {
    int sum = 0;
    for (const int factor : row) sum += std::abs(factor);
    most = std::max(most, sum);
  }
  return static_cast<int>(std::bit_width(static_cast<unsigned>(most - 1)));
}

}  // namespace haloconv::cuda::transform
