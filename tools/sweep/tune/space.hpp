#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sweep/base/value.hpp"

namespace haloconv::sweep {

// Tuning parameters, and the combinations of their values that are allowed.
struct Space {
  using Point = std::vector<std::uint32_t>;  // For each parameter, the index of its value.

  Value ranges = Value::object();  // The list of values of each parameter.
  std::vector<Point> points;       // In ascending order.

  Value configuration(std::size_t point) const;
  // The number of points, if it is none of them.
  std::size_t find(const Value& configuration) const;
};

// From the ConfigurationSpace of a T1 file.
Space space_from_t1(const Value& t1);
// The space that holds just these.
Space space_of(const std::vector<Value>& configurations);

}  // namespace haloconv::sweep
