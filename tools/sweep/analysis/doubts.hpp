#pragma once

#include <string>
#include <vector>

#include "sweep/analysis/guess.hpp"
#include "sweep/analysis/workload.hpp"

namespace haloconv::sweep {

// What speaks against a workload's reference launch, and what a spec must give to settle it. Empty if nothing does.
std::string doubt_about(const Program& program, const Guess& guess, const std::vector<Trace>& traces,
                        const Workload& workload);

// A workload as the part of a spec that gives the same launch.
Value as_spec(const Program& program, const Guess& guess, const Workload& workload);

}  // namespace haloconv::sweep
