#pragma once

#include "cpu/tiled/scheme.hpp"

namespace haloconv::cpu {

// How a pass is cut into blocks. It does not depend on the number of threads, and so neither do the results.
struct Tiling {
  Extents extents{};
  Index splits = 1;  // A weight gradient sums this many shares of the tiles apart, so that they can run at once.

  bool operator==(const Tiling&) const = default;
};

struct Estimate {
  double cycles = 0;  // On one thread.
  double tasks = 0;
  double block_bytes = 0;    // What one thread keeps in cache.
  double partial_bytes = 0;  // The sums of all splits.

  // Cycles, with the wait of many threads for the last task.
  double score() const { return cycles * (1 + 6 / tasks); }
};

Estimate estimate(const Scheme& scheme, const Tiling& tiling);

// The tiling with the best score that was found among those whose block fits, or else the smallest.
Tiling choose_tiling(const Scheme& scheme, Index block_bytes);

}  // namespace haloconv::cpu
