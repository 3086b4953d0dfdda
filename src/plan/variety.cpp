#include "plan/variety.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace haloconv::plan {
namespace {

// As logarithms of time: the price of differing from an earlier pick in one knob only, and of one place in the order
// of a family that gives no estimates.
constexpr double kPriceOfLikeness = 0.2, kPriceOfPlace = 0.015;

// A config may leave out a knob that is 0.
int knobs_apart(const core::Config& a, const core::Config& b) {
  int count = 0;
  for (auto own = a.knobs.begin(), other = b.knobs.begin(); own != a.knobs.end() || other != b.knobs.end();) {
    const int order = own == a.knobs.end() ? 1 : other == b.knobs.end() ? -1 : own->first.compare(other->first);
    const auto own_value = order <= 0 ? (own++)->second : 0, other_value = order >= 0 ? (other++)->second : 0;
    count += own_value != other_value ? 1 : 0;
  }
  return std::max(count, 1);
}

}  // namespace

std::vector<std::size_t> varied_picks(const core::Candidates& candidates, std::size_t count) {
  const std::vector<core::Config>& configs = candidates.configs;
  std::vector<double> price(configs.size()), likeness(configs.size());
  for (std::size_t i = 0; i < configs.size(); ++i) {
    price[i] = candidates.estimates.empty() ? kPriceOfPlace * i : std::log(candidates.estimates[i].cycles);
  }
  std::vector<std::size_t> picks;
  for (std::size_t pick = 0; picks.size() < std::min(count, configs.size());) {
    picks.push_back(pick);
    price[pick] = std::numeric_limits<double>::infinity();
    for (std::size_t i = 0; i < configs.size(); ++i) {
      likeness[i] = std::max(likeness[i], kPriceOfLikeness / knobs_apart(configs[i], configs[picks.back()]));
      if (price[i] + likeness[i] < price[pick] + likeness[pick]) pick = i;
    }
    if (picks.size() < candidates.corrected) pick = picks.size();
  }
  return picks;
}

}  // namespace haloconv::plan
