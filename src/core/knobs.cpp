#include "core/knobs.hpp"

#include <algorithm>

namespace haloconv::core {

Knobs::Knobs(std::initializer_list<std::pair<std::string_view, Index>> knobs) {
  knobs_.reserve(knobs.size() + 1);  // A variant or a route often adds one.
  for (const auto& [name, value] : knobs) add(name, value);
}

std::optional<Index> Knobs::find(std::string_view name) const {
  const auto knob = std::ranges::find(knobs_, name, &Knob::name);
  return knob == knobs_.end() ? std::nullopt : std::optional(knob->value);
}

bool Knobs::add(std::string_view name, Index value) {
  auto place = knobs_.end();
  for (; place != knobs_.begin(); --place) {
    const int order = std::prev(place)->name.compare(name);
    if (order == 0) return false;
    if (order < 0) break;
  }
  knobs_.insert(place, {std::string(name), value});
  return true;
}

std::optional<Index> Knobs::take(std::string_view name) {
  const auto knob = std::ranges::find(knobs_, name, &Knob::name);
  if (knob == knobs_.end()) return std::nullopt;
  const Index value = knob->value;
  knobs_.erase(knob);
  return value;
}

}  // namespace haloconv::core
