#pragma once

#include <array>
#include <vector>

#include "sweep/analysis/layout.hpp"
#include "sweep/run/launch.hpp"

namespace haloconv::sweep {

// Values for a kernel's inputs, and the extent of the grid that they call for.
struct Guess {
  std::vector<Supply> supplies;
  Layout layout;
  Dim block = kOne;  // Of the reference launch.
  Dim extent = kOne;
  std::array<bool, 3> is_bounded{};  // Threads past the extent do nothing.
  std::string doubt_about_block;
  int racing_input = -1;  // Two blocks write to one place of it.
};

// Starts from the inputs' names, then changes the sizes among them until the kernel has about side * side threads'
// worth of work and its indices stay within reason. What the spec gives is not changed.
Guess guess_inputs(const Program& program, std::int64_t side);

// For a launch that is known, so that nothing is left to guess.
Guess describe_launch(const Program& program, const Launch& launch);

// What the spec says about an input, or null.
const Value& spec_of(const Program& program, const Input& input);
bool is_size_given(const Program& program, const Input& input);

// Memory that void* points to is filled with small integers, which are harmless as anything.
inline Scalar filling_of(const Input& input) { return input.scalar == Scalar::unknown ? Scalar::u32 : input.scalar; }

// The names that a spec's expressions may use: `side` and the kernel's numbers.
Value names_for_spec(const Program& program, const std::vector<Supply>& supplies, std::int64_t side);

}  // namespace haloconv::sweep
