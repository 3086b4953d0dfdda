#pragma once

#include <cstddef>
#include <vector>

#include "core/config.hpp"

namespace haloconv::plan {

// The positions of up to `count` candidates that are both promising and unlike one another, starting with the first.
// Neighbours in a family's own order tend to be near copies, which are slow or fast together. A corrected order is
// kept.
std::vector<std::size_t> varied_picks(const core::Candidates& candidates, std::size_t count);

}  // namespace haloconv::plan
