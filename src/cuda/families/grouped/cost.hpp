#pragma once

#include <optional>

#include "cuda/families/grouped/block.hpp"

namespace haloconv::cuda::grouped {

// How units are cut and dealt out. Each worker is one block for each of its siblings.
struct Schedule {
  Index segments = 1, workers = 1;
  double cycles = 0;  // An estimate, good only for ranking.
};

// Nothing if a weight gradient's partial sums outgrow their bound.
std::optional<Schedule> best_schedule(const Geometry& geometry, const core::Gpu& gpu, const Block& block);

}  // namespace haloconv::cuda::grouped
