#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/integers.hpp"
#include "core/knobs.hpp"

namespace haloconv::core {

// A family and its knobs. As text: "halo:slice=32,stages=4".
struct Config {
  std::string family;
  Knobs knobs;

  // Refuses a knob that is not there.
  Index operator[](std::string_view knob) const;
  // For a small knob that is written only when it is set.
  int or_zero(std::string_view knob) const { return static_cast<int>(knobs.find(knob).value_or(0)); }
  bool operator==(const Config&) const = default;
};

std::string to_text(const Config& config);
Config parse_config(std::string_view text);

// A config's time by its family's model, and the terms that went into it: the same list for all of a family's configs.
struct Estimate {
  double cycles = 0;
  std::vector<float> terms;
};

// What a family offers for a problem: configs, the likely best first, or the reason why it has none.
struct Candidates {
  std::vector<Config> configs;
  std::string rejection;
  std::vector<Estimate> estimates;  // One for each config, if the family has a model.
  std::size_t corrected = 0;        // So many of the first are in the order of a fitted correction instead.
};

inline Candidates reject(std::string reason) { return {{}, std::move(reason)}; }

// Keeps the order of the estimates.
void add_in_order(Candidates& all, Candidates more);

}  // namespace haloconv::core
