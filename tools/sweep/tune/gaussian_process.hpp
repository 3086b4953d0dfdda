#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "sweep/tune/space.hpp"

namespace haloconv::sweep {

// Models speed over a fixed list of points. Each observation adds one row to a Cholesky factor, so a step costs
// observations * points.
class GaussianProcess {
 public:
  GaussianProcess(const Space& space, const std::vector<std::size_t>& points);

  // `place` is an index into the list. A speed of 0 is a failure.
  void observe(std::size_t place, double speed);
  // For each point, an upper confidence bound on its speed.
  std::vector<double> promise() const;

 private:
  std::vector<float> covariances_with(std::size_t place) const;

  std::vector<std::vector<std::uint32_t>> values_;              // By parameter, then by place.
  std::vector<std::vector<std::array<float, 2>>> coordinates_;  // By parameter, then by value.
  std::vector<std::vector<float>> rows_;  // The inverse of the factor, times the covariances with every point.
  std::vector<float> variances_;
  std::vector<std::size_t> places_;
  std::vector<double> speeds_, pivots_;
};

}  // namespace haloconv::sweep
