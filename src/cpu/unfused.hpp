#pragma once

#include <memory>

#include "core/route.hpp"
#include "cpu/family.hpp"

namespace haloconv::cpu {

// Surrounds the routine of a route's convolution with the route's passes.
std::unique_ptr<Routine> with_passes(const core::Route& route, const core::Cpu& cpu,
                                     std::unique_ptr<Routine> convolution);

}  // namespace haloconv::cpu
