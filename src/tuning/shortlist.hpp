#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/choice.hpp"

namespace haloconv::tuning {

// A family, or one config of it, that has no time.
struct Exclusion {
  std::string family, config, reason;
};

struct Shortlist {
  std::vector<plan::Choice> choices;  // What plan::choose gives, then the others that are most worth timing.
  std::vector<Exclusion> exclusions;  // The families with no candidate within the constraints.
  std::string last_resort;            // The family that serves everything, slowly.
};

// At most `most` candidates, or all if it is 0. A pure function, like plan::choose.
Shortlist shortlist(const core::Problem& problem, const plan::Device& device, const plan::Constraints& constraints,
                    int most);

std::vector<cuda::Kernel> kernels_of(std::span<const plan::Choice> choices);

}  // namespace haloconv::tuning
