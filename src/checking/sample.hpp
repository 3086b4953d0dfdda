#pragma once

#include <cstdint>
#include <vector>

#include "core/problem.hpp"

namespace haloconv::checking {

using core::Position;

struct Sample {
  core::Index offset = 0;  // In elements.
  Position position{};
};

// About `count` distinct elements of a view, in the order of memory: all of them if it has no more; else every corner,
// many elements on edges and faces, and the rest from anywhere.
std::vector<Sample> sample_of(const core::View& view, core::Index count, std::uint64_t seed);

// The inverse of a view's addressing, for an offset that holds an element.
Position position_at(const core::View& view, core::Index offset);

}  // namespace haloconv::checking
