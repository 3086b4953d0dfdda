#pragma once

#include "core/device.hpp"
#include "core/slabs.hpp"
#include "cuda/family.hpp"

namespace haloconv::cuda {

// In bytes: the most that an assembled tensor may take whole, and the most that each of its slabs may take.
struct Room {
  core::Index whole, slab;
};
Room room_for(const core::Convolution& whole, const core::Gpu& gpu, bool only_copies);

// Of the first slab's candidates, those that can run the others too.
core::Candidates serving_all(const core::Slabs& slabs, const Family& family, const core::Gpu& gpu,
                             core::Candidates first);

// Assembles and convolves one slab after another, through the same scratch and with one packed filter.
Recipe in_slabs(const core::Slabs& slabs, const Family& family, const core::Gpu& gpu, const core::Config& config);

}  // namespace haloconv::cuda
