#pragma once

#include <vector>

#include "cuda/families/grouped/cost.hpp"

namespace haloconv::cuda::grouped {

struct Option {
  Arrangement arrangement;
  Tiling tiling;
  Schedule schedule;
};

// The fastest few by their estimates, in that order, then one of each arrangement that is not among them.
std::vector<Option> best_options(const core::Convolution& convolution, const core::Gpu& gpu);

// This tiling with its best schedule, if it fits and the search may try it at some size of the layer.
std::vector<Option> adapted_options(const core::Convolution& convolution, const core::Gpu& gpu,
                                    const Arrangement& arrangement, const Tiling& tiling);

}  // namespace haloconv::cuda::grouped
