#pragma once

#include "cpu/family.hpp"
#include "cpu/tiled/tiling.hpp"

namespace haloconv::cpu {

// The forward pass and the data gradient.
std::unique_ptr<Routine> tile_writer(const Scheme& scheme, const Tiling& tiling, int threads);
// The weight and bias gradients.
std::unique_ptr<Routine> filter_writer(const Scheme& scheme, const Tiling& tiling, int threads);

}  // namespace haloconv::cpu
