#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "sweep/base/value.hpp"

namespace haloconv::sweep {

// A block or a grid.
using Dim = std::array<std::int64_t, 3>;

inline constexpr Dim kOne = {1, 1, 1};
inline constexpr std::int64_t kMostThreadsInBlock = 1024;

inline double volume(const Dim& dim) { return static_cast<double>(dim[0]) * dim[1] * dim[2]; }
bool is_legal_block(const Dim& block);
bool is_legal_grid(const Dim& grid);

// "256", "16x16" or "8x8x4".
std::string text_of(const Dim& dim);
Dim parse_block(std::string_view text);

// From a number, an expression, or a list of up to three of them.
Dim evaluate_dim(const Value& value, const Value& names, const Value& ranges = {});

}  // namespace haloconv::sweep
