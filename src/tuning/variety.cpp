#include "tuning/variety.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace haloconv::tuning {
namespace {

// As logarithms of time: the price of differing from an earlier pick in one knob only, and of one place in the order
// of a family that gives no estimates.
constexpr double kPriceOfLikeness = 0.2, kPriceOfPlace = 0.015;

// Compares configs without comparing names each time. A config may leave out a knob that is 0.
class KnobTable {
 public:
  explicit KnobTable(const std::vector<core::Config>& configs) : configs_(configs.size()) {
    std::vector<std::string_view> names;
    for (std::size_t config = 0; config < configs_; ++config) {
      auto name = names.begin();
      for (const core::Knob& knob : configs[config].knobs) {
        // Configs mostly have the same names, so the one after the last is tried first.
        if (name == names.end() || *name != knob.name) name = std::ranges::find(names, knob.name);
        if (name == names.end()) {
          name = names.insert(name, knob.name);
          values_.resize(names.size() * configs_);
        }
        values_[(name++ - names.begin()) * configs_ + config] = knob.value;
      }
    }
  }

  int knobs_apart(std::size_t a, std::size_t b) const {
    int count = 0;
    for (std::size_t row = 0; row < values_.size(); row += configs_) count += values_[row + a] != values_[row + b];
    return std::max(count, 1);
  }

 private:
  std::size_t configs_;
  std::vector<core::Index> values_;  // A row for each knob.
};

}  // namespace

std::vector<std::size_t> varied_picks(const std::vector<core::Config>& configs,
                                      const std::vector<double>& microseconds) {
  std::vector<double> price(configs.size()), likeness(configs.size());
  for (std::size_t i = 0; i < configs.size(); ++i) {
    price[i] = microseconds.empty() ? kPriceOfPlace * i : std::log(microseconds[i]);
  }
  const KnobTable table(configs);
  std::vector<std::size_t> picks;
  for (std::size_t pick = 0; picks.size() < configs.size();) {
    picks.push_back(pick);
    price[pick] = std::numeric_limits<double>::infinity();
    for (std::size_t i = 0; i < configs.size(); ++i) {
      likeness[i] = std::max(likeness[i], kPriceOfLikeness / table.knobs_apart(i, picks.back()));
      if (price[i] + likeness[i] < price[pick] + likeness[pick]) pick = i;
    }
  }
  return picks;
}

}  // namespace haloconv::tuning
