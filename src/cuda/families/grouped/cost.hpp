#pragma once

#include <array>
#include <cmath>
#include <optional>

#include "cuda/families/grouped/block.hpp"

namespace haloconv::cuda::grouped {

// How units are cut and dealt out. Each worker is one block for each of its siblings.
struct Schedule {
  Index segments = 1, workers = 1;
  double cycles = 0;  // An estimate, good only for ranking.
  std::array<double, 13> terms{};
};

// The costs of one block, to which it refers.
class Model {
 public:
  Model(const Geometry& geometry, const core::Gpu& gpu, const Block& block);

  // No schedule is estimated to be faster.
  double least_cycles() const;
  // Nothing if none beats `cutoff`, or if a weight gradient's partial sums outgrow their bound.
  std::optional<Schedule> best_schedule(double cutoff = INFINITY) const;

 private:
  struct Step {
    double issue, shared, tensor;  // How long one block keeps each resource of a multiprocessor.
    double busy;                   // And the scarcest.
    double latency;                // How long one warp takes on its own.
  };
  static Step step_of(const Geometry& geometry, const Block& block);
  double pace(Index blocks) const;
  double memory_cycles(double steps, double length) const;

  const Geometry& g_;
  const Block& b_;
  Index multiprocessors_;
  Step step_;
  double halo_, image_bytes_, cell_bytes_;
  double ends_;  // Staging the weights, or storing the sums.
  double full_pace_;
};

}  // namespace haloconv::cuda::grouped
