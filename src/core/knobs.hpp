#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/integers.hpp"

namespace haloconv::core {

struct Knob {
  std::string name;
  Index value;

  bool operator==(const Knob&) const = default;
};

// Knobs in the order of their names, each name once. A plan makes dozens of these, so they are flat and not a tree.
class Knobs {
 public:
  Knobs() = default;
  // Fastest if they are listed in order.
  Knobs(std::initializer_list<std::pair<std::string_view, Index>> knobs);

  auto begin() const { return knobs_.begin(); }
  auto end() const { return knobs_.end(); }
  bool empty() const { return knobs_.empty(); }
  bool operator==(const Knobs&) const = default;

  std::optional<Index> find(std::string_view name) const;
  bool contains(std::string_view name) const { return find(name).has_value(); }
  // False, with nothing changed, if the name is there already.
  bool add(std::string_view name, Index value);
  // Removes the knob and gives its value.
  std::optional<Index> take(std::string_view name);

 private:
  std::vector<Knob> knobs_;
};

}  // namespace haloconv::core
