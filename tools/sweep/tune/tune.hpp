#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sweep/run/session.hpp"
#include "sweep/tune/t4.hpp"

namespace haloconv::sweep {

struct TuneOptions {
  std::string job;      // A T1 file. A replay can do without.
  std::string replay;   // A T4 file to take times from, in place of a GPU.
  std::string capture;  // A folder that `sweep capture` wrote, to take the arguments from.
  std::string strategy;
  std::size_t budget = 0;  // 0 leaves it to the job.
  std::uint64_t seed = 0;
  int seeds = 1;
  std::string output, csv;
};

// Writes the files that are asked for, and gives a summary.
Value tune(const TuneOptions& options, const WorkerOptions& workers);

}  // namespace haloconv::sweep
