#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sweep/analysis/workload.hpp"
#include "sweep/run/scan.hpp"

namespace haloconv::sweep {

struct SweepOptions {
  std::vector<std::int64_t> sides = default_sides();
  std::vector<Dim> blocks = default_blocks();
  std::vector<std::string> only;  // Names of kernels; empty for all.
  bool only_tunable = false;
  std::uint64_t shard = 0, shards = 1;
  std::string output;
};

// Adds the rows that the output lacks.
void sweep_tree(TreeOptions tree, const WorkerOptions& workers, const SweepOptions& options);

}  // namespace haloconv::sweep
