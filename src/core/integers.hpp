#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace haloconv::core {

using Index = std::int64_t;
using Axes = std::array<Index, 3>;  // depth, height, width

// For a >= 0 and b > 0.
constexpr Index ceil_div(Index a, Index b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// For any a, and b > 0.
constexpr Index floor_div(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr Index floor_mod(Index a, Index b) { return a - floor_div(a, b) * b; }

template <std::size_t Size>
constexpr Index product(const std::array<Index, Size>& values) {
  Index result = 1;
  for (const Index value : values) result *= value;
  return result;
}

}  // namespace haloconv::core
