#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <queue>

namespace haloconv::cuda {

// The estimate that a design must beat to be among the best few of a search so far. A design whose lower bound is
// above it need not be worked out.
class Cutoff {
 public:
  explicit Cutoff(std::size_t kept) : kept_(kept) {}

  double cycles() const { return best_.size() < kept_ ? INFINITY : best_.top(); }
  double least() const { return least_; }
  void add(double estimate) {
    if (estimate >= cycles()) return;
    least_ = std::min(least_, estimate);
    best_.push(estimate);
    if (best_.size() > kept_) best_.pop();
  }

 private:
  std::size_t kept_;
  std::priority_queue<double> best_;
  double least_ = INFINITY;
};

}  // namespace haloconv::cuda
