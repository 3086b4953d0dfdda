#include "sweep/tune/space.hpp"

#include <algorithm>

#include "sweep/base/expression.hpp"
#include "sweep/base/files.hpp"

namespace haloconv::sweep {
namespace {

constexpr std::size_t kMostPoints = 5'000'000, kMostVisits = 50'000'000, kMostParameters = 100;

// Walks the product of the ranges, testing each condition as soon as all that it mentions has a value.
class Enumerator {
 public:
  Enumerator(Space& space, const Value& t1) : space_(space), conditions_(space.ranges.members().size()) {
    names_.set("ProblemSize", t1["KernelSpecification"]["ProblemSize"]);
    for (const Value& condition : t1.at("ConfigurationSpace")["Conditions"].items()) {
      const std::string& text = condition.at("Expression").text();
      std::size_t last = 0;
      for (std::size_t at = 0; at < conditions_.size(); ++at) {
        if (text.find(space.ranges.members()[at].key()) != std::string::npos) last = at;
      }
      conditions_[last].emplace_back(text);
    }
  }

  void extend(Space::Point& point) {
    const std::size_t depth = point.size();
    if (depth == conditions_.size()) return space_.points.push_back(point);
    const Value& range = space_.ranges.members()[depth];
    for (std::uint32_t index = 0; index < range.items().size(); ++index) {
      if (++visits_ > kMostVisits || space_.points.size() > kMostPoints) {
        core::refuse("the space is too large: at most {} configurations, found among {}", kMostPoints, kMostVisits);
      }
      names_.set(range.key(), range.items()[index]);
      const auto holds = [&](const Expression& condition) { return condition.holds(names_, space_.ranges); };
      if (!std::ranges::all_of(conditions_[depth], holds)) continue;
      point.push_back(index);
      extend(point);
      point.pop_back();
    }
  }

 private:
  Space& space_;
  std::vector<std::vector<Expression>> conditions_;
  Value names_;
  std::size_t visits_ = 0;
};

Space::Point point_of(const Value& ranges, const Value& configuration) {
  Space::Point point;
  for (const Value& range : ranges.members()) {
    const std::vector<Value>& values = range.items();
    point.push_back(std::find(values.begin(), values.end(), configuration[range.key()]) - values.begin());
  }
  return point;
}

Value without_repeats(const std::vector<Value>& values) {
  std::vector<Value> distinct;
  for (const Value& value : values) {
    if (!value.is_number() && !value.is_text())
      core::refuse("the value {:.60} is neither a number nor text", to_json(value));
    if (std::find(distinct.begin(), distinct.end(), value) == distinct.end()) distinct.push_back(value);
    if (distinct.size() > 10'000) core::refuse("it has more than 10000 values");
  }
  return Value::list(std::move(distinct));
}

}  // namespace

Value Space::configuration(std::size_t point) const {
  Value values = Value::object();
  for (std::size_t at = 0; at < points[point].size(); ++at) {
    const Value& range = ranges.members()[at];
    values.set(range.key(), range.items()[points[point][at]]);
  }
  return values;
}

std::size_t Space::find(const Value& configuration) const {
  const auto [first, last] = std::equal_range(points.begin(), points.end(), point_of(ranges, configuration));
  return first == last ? points.size() : first - points.begin();
}

Space space_from_t1(const Value& t1) {
  Space space;
  for (const Value& parameter : t1.at("ConfigurationSpace").at("TuningParameters").items()) {
    const std::string& name = parameter.at("Name").text();
    if (!space.ranges[name].is_null()) core::refuse("the parameter {} is given twice", name);
    space.ranges.set(name,
                     within(name, [&] { return without_repeats(evaluated(parameter.at("Values"), {}).items()); }));
  }
  const std::size_t count = space.ranges.members().size();
  if (count == 0 || count > kMostParameters)
    core::refuse("there are {} parameters; there must be 1 to {}", count, kMostParameters);
  Space::Point point;
  Enumerator(space, t1).extend(point);
  if (space.points.empty()) core::refuse("no configuration meets the conditions");
  return space;
}

Space space_of(const std::vector<Value>& configurations) {
  if (configurations.empty()) core::refuse("it holds no results");
  Space space;
  for (const Value& parameter : configurations[0].members()) {
    std::vector<Value> values;
    values.reserve(configurations.size());
    for (const Value& configuration : configurations) values.push_back(configuration.at(parameter.key()));
    space.ranges.set(parameter.key(), within(parameter.key(), [&] { return without_repeats(values); }));
  }
  for (const Value& configuration : configurations) space.points.push_back(point_of(space.ranges, configuration));
  std::ranges::sort(space.points);
  space.points.erase(std::unique(space.points.begin(), space.points.end()), space.points.end());
  return space;
}

}  // namespace haloconv::sweep
