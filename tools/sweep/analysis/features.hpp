#pragma once

#include <vector>

#include "sweep/analysis/guess.hpp"
#include "sweep/analysis/workload.hpp"

namespace haloconv::sweep {

// Fills in a workload's features and findings, from traces of its reference launch.
void describe(const Program& program, const Guess& guess, const std::vector<Trace>& traces, Workload& workload);

}  // namespace haloconv::sweep
