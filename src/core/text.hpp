#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/integers.hpp"

namespace haloconv::core {

// A user's text for a message: in quotes, cut short if long, with control characters and stray bytes escaped.
std::string quote(std::string_view text);

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);

// Refuses anything but a decimal integer of 64 bits, naming `key`.
Index parse_integer(std::string_view key, std::string_view text);

// "3x7x7".
std::string join_sizes(std::span<const Index> values);

// "1.5 GiB".
std::string readable_bytes(double bytes);

}  // namespace haloconv::core
