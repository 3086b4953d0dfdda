#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "bad_input.hpp"

namespace mnist {

// Five times MNIST's training images.
inline constexpr std::size_t kMostFileBytes = 256 << 20;

// Plain or gzipped. The limit applies to the unpacked size.
std::string read_file(const std::string& path, std::size_t most_bytes = kMostFileBytes);

// Puts the file's name before the parser's complaints.
template <class Parse>
auto parse_file(const std::string& path, Parse parse) {
  const std::string bytes = read_file(path);
  try {
    return parse(bytes);
  } catch (const BadInput& error) {
    refuse("{}: {}", path, error.what());
  }
}

// Refuses a path that replace_file could not write, without touching what is there.
void check_writable(const std::string& path);
// Leaves either the old file or the whole new one.
void replace_file(const std::string& path, std::string_view bytes);

}  // namespace mnist
