#include "cli/measurement.hpp"

#include <cmath>
#include <map>

namespace haloconv::cli {
namespace {

class GeometricMean {
 public:
  void add(std::optional<double> value) {
    if (!value) return;
    log_sum_ += std::log(*value);
    ++count_;
  }
  std::optional<double> value() const { return count_ > 0 ? std::optional(std::exp(log_sum_ / count_)) : std::nullopt; }

 private:
  double log_sum_ = 0;
  int count_ = 0;
};

struct Tally {
  int rows = 0;
  GeometricMean over_floor, speedup;

  void add(const Measurement& row) {
    ++rows;
    over_floor.add(row.over_floor());
    speedup.add(row.speedup());
  }
  Summary summary(const std::string& category) const { return {category, rows, over_floor.value(), speedup.value()}; }
};

}  // namespace

std::vector<Summary> summarise(const std::vector<Measurement>& rows) {
  std::vector<std::string> order;
  std::map<std::string, Tally> by_class;
  Tally all;
  for (const Measurement& row : rows) {
    all.add(row);
    const std::string& category = row.subject.category;
    if (category.empty()) continue;
    if (!by_class.contains(category)) order.push_back(category);
    by_class[category].add(row);
  }
  std::vector<Summary> summaries;
  summaries.reserve(order.size() + 1);
  for (const std::string& category : order) summaries.push_back(by_class[category].summary(category));
  summaries.push_back(all.summary("all"));
  return summaries;
}

}  // namespace haloconv::cli
