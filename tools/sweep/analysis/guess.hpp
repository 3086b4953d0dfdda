#pragma once

#include <array>
#include <vector>

#include "sweep/analysis/layout.hpp"

namespace haloconv::sweep {

// Values for a kernel's inputs, and the extent of the grid that they call for.
struct Guess {
  std::vector<Supply> supplies;
  Layout layout;
  Dim block = kOne;  // Of the reference launch.
  Dim extent = kOne;
  std::array<bool, 3> is_bounded{};  // Threads past the extent do nothing.
};

// Starts from the inputs' names, then changes the sizes among them until the kernel has about side * side threads'
// worth of work and its indices stay within reason. What the spec gives is not changed.
Guess guess_inputs(const Kernel& kernel, const Program& program, std::int64_t side);

// What the spec says about an input, or null.
const Value& spec_of(const Kernel& kernel, const Program& program, const Input& input);

// The names that a spec's expressions may use: `side` and the kernel's numbers.
Value names_for_spec(const Program& program, const std::vector<Supply>& supplies, std::int64_t side);

}  // namespace haloconv::sweep
