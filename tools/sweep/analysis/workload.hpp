#pragma once

#include <string>
#include <vector>

#include "sweep/analysis/program.hpp"
#include "sweep/run/launch.hpp"

namespace haloconv::sweep {

struct Candidate {
  Dim block = kOne, grid = kOne;
  std::int64_t shared_bytes = 0;
  std::string objection;    // Why it is not worth launching.
  bool overshoots = false;  // Its grid goes past the data, and the kernel does not check.
};

// All that it takes to run one kernel at one problem size.
struct Workload {
  std::int64_t side = 0;
  std::string doubt;  // What speaks against its reference launch, which is then not made.
  std::vector<Buffer> buffers;
  std::vector<Bytes> arguments;
  Tolerance tolerance;
  std::vector<Candidate> candidates;  // The first is the reference launch.
  bool needs_its_block = false;       // Its result seems to depend on the block size.

  Value inputs;    // Their values and sizes, for people.
  Value spec;      // That gives the same launch.
  Value features;  // Numbers by name, for the predictor.
  std::vector<std::string> findings;
};

// The paper's.
std::vector<Dim> default_blocks();
std::vector<std::int64_t> default_sides();

// Leaves out the blocks that would only repeat work, such as 16x16 for a kernel that never reads threadIdx.y.
Workload plan_workload(const Program& program, std::int64_t side, const std::vector<Dim>& blocks);

}  // namespace haloconv::sweep
