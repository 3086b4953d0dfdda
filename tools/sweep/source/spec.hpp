#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sweep/base/value.hpp"

namespace haloconv::sweep {

// Checks its version and its keys. The paths of its arrays become absolute.
Value read_spec(const std::string& path);

// Of one kernel's part. An array counts by its contents, wherever it is kept.
std::uint64_t hash_of_spec(const Value& spec, std::uint64_t hash);

// "blas::scale<float, 3>" gives "scale", then "float" and "3".
struct InstanceName {
  std::string name;
  std::vector<std::string> arguments;
};
InstanceName split_instance(std::string_view instance);

}  // namespace haloconv::sweep
