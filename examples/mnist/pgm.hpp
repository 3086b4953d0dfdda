#pragma once

#include <string_view>

#include "digit.hpp"

namespace mnist {

inline constexpr int kMostPictureSide = 8192;

// The first picture of a Netpbm grey map, as text (P2) or binary (P5), of 8 or 16 bits.
Picture parse_pgm(std::string_view bytes);

}  // namespace mnist
