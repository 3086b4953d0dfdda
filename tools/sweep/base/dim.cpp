#include "sweep/base/dim.hpp"

#include <charconv>

#include "core/error.hpp"
#include "sweep/base/expression.hpp"

namespace haloconv::sweep {

bool is_legal_block(const Dim& block) {
  return block[0] > 0 && block[1] > 0 && block[2] > 0 && block[2] <= 64 && volume(block) <= kMostThreadsInBlock;
}

bool is_legal_grid(const Dim& grid) {
  return grid[0] > 0 && grid[1] > 0 && grid[2] > 0 && grid[0] <= INT32_MAX && grid[1] <= 65535 && grid[2] <= 65535;
}

std::string text_of(const Dim& dim) {
  if (dim[2] != 1) return fmt::format("{}x{}x{}", dim[0], dim[1], dim[2]);
  return dim[1] != 1 ? fmt::format("{}x{}", dim[0], dim[1]) : std::to_string(dim[0]);
}

Dim parse_block(std::string_view text) {
  Dim block = kOne;
  const char* at = text.data();
  const char* const end = at + text.size();
  for (std::int64_t& extent : block) {
    const auto read = std::from_chars(at, end, extent);
    if (read.ec != std::errc()) break;
    if (read.ptr == end && is_legal_block(block)) return block;
    if (read.ptr == end || *read.ptr != 'x') break;
    at = read.ptr + 1;
  }
  core::refuse("the block is \"{}\"; it must be written like 256 or 16x16, and hold 1 to 1024 threads", text);
}

Dim evaluate_dim(const Value& value, const Value& names, const Value& ranges) {
  const std::vector<Value> items = value.is_list() ? value.items() : std::vector{value};
  if (items.empty() || items.size() > 3)
    core::refuse("{} is {}; it must have 1 to 3 sizes", value.key(), to_json(value));
  Dim dim = kOne;
  for (std::size_t axis = 0; axis < items.size(); ++axis) {
    dim[axis] = evaluated(items[axis], names, ranges).integer();
    if (dim[axis] < 1 || dim[axis] > std::int64_t{1} << 40) {
      core::refuse("{} has the size {}; each must be from 1 to 2^40", value.key(), dim[axis]);
    }
  }
  return dim;
}

}  // namespace haloconv::sweep
