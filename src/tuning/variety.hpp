#pragma once

#include <cstddef>
#include <vector>

#include "core/config.hpp"

namespace haloconv::tuning {

// The positions of the configs, those first that are both promising and unlike the earlier ones.
// Neighbours in a family's own order tend to be near copies, which are slow or fast together. On the CPU there are no
// `microseconds`.
std::vector<std::size_t> varied_picks(const std::vector<core::Config>& configs,
                                      const std::vector<double>& microseconds);

}  // namespace haloconv::tuning
