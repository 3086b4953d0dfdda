#include "core/config.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace haloconv::core {
namespace {

bool is_name(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char character) {
    return character > ' ' && character <= '~' && std::string_view(":,='\"\\").find(character) == std::string::npos;
  });
}

[[noreturn]] void refuse_form(std::string_view text) {
  refuse("config is {}: it must be FAMILY or FAMILY:KNOB=INTEGER,KNOB=INTEGER,...", quote(text));
}

}  // namespace

Index Config::operator[](std::string_view knob) const {
  const std::optional<Index> value = knobs.find(knob);
  if (!value) refuse("config is {}: it lacks the knob {}", quote(to_text(*this)), knob);
  return *value;
}

std::string to_text(const Config& config) {
  std::string text = config.family;
  char separator = ':';
  for (const auto& [knob, value] : config.knobs)
    text += fmt::format("{}{}={}", std::exchange(separator, ','), knob, value);
  return text;
}

Config parse_config(std::string_view text) {
  const auto colon = text.find(':');
  Config config{std::string(trim(text.substr(0, colon))), {}};
  if (!is_name(config.family)) refuse_form(text);
  if (colon == std::string_view::npos) return config;
  for (const std::string_view setting : split(text.substr(colon + 1), ',')) {
    const auto sides = split(setting, '=');
    const std::string_view knob = trim(sides[0]);
    if (sides.size() != 2 || !is_name(knob)) refuse_form(text);
    if (!config.knobs.add(knob, parse_integer("the config's knob " + quote(knob), sides[1]))) {
      refuse("config is {}: it may set {} only once", quote(text), quote(knob));
    }
  }
  return config;
}

void add_in_order(Candidates& all, Candidates more) {
  for (std::size_t i = 0; i < more.configs.size(); ++i) {
    const auto after = std::ranges::upper_bound(all.estimates, more.estimates[i].cycles, {}, &Estimate::cycles);
    all.configs.insert(all.configs.begin() + (after - all.estimates.begin()), std::move(more.configs[i]));
    all.estimates.insert(after, std::move(more.estimates[i]));
    all.rejection.clear();
  }
}

}  // namespace haloconv::core
