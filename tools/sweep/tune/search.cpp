#include "sweep/tune/search.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/tune/gaussian_process.hpp"

namespace haloconv::sweep {
namespace {

constexpr std::size_t kOpeningTries = 20;
// These two bound the model's memory and its time for a step.
constexpr std::size_t kMostModelledTries = 600, kMostModelledPoints = 20'000;
// The share of the budget that is kept for the neighbours of the best points.
constexpr double kClimbingShare = 0.5;

std::size_t differences(const Space::Point& a, const Space::Point& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), std::size_t{0}, std::plus(), std::not_equal_to());
}

// A Gaussian process finds the good regions. What it smooths over, such as one lucky tile size, is then looked for
// among the points that differ from the best in one parameter.
class GuidedSearch {
 public:
  GuidedSearch(const Space& space, const std::vector<std::size_t>& order, const Measure& measure)
      : space_(space),
        order_(order),
        measure_(measure),
        model_(space, {order.begin(),
                       order.begin() + static_cast<std::ptrdiff_t>(std::min(order.size(), kMostModelledPoints))}),
        is_tried_(order.size()) {}

  void run(std::size_t budget) {
    std::vector<std::size_t> places(std::min(budget, kOpeningTries));
    std::iota(places.begin(), places.end(), 0);
    const auto exploring =
        std::min(kMostModelledTries, static_cast<std::size_t>(static_cast<double>(budget) * (1 - kClimbingShare)));
    while (try_all(places) && tried_.size() < budget) {
      const std::vector<double> promise = model_.promise();
      places = {tried_.size() < exploring ? most_promising(promise, nullptr) : climb(promise)};
    }
  }

 private:
  bool try_all(const std::vector<std::size_t>& places) {
    std::vector<std::size_t> points;
    points.reserve(places.size());
    for (const std::size_t place : places) points.push_back(order_[place]);
    const std::vector<double> speeds = measure_(points);
    for (std::size_t at = 0; at < speeds.size(); ++at) {
      is_tried_[places[at]] = true;
      tried_.emplace_back(speeds[at], places[at]);
      if (tried_.size() <= kMostModelledTries && places[at] < kMostModelledPoints)
        model_.observe(places[at], speeds[at]);
    }
    return speeds.size() == places.size();
  }

  // Among the untried neighbours of `centre`, if there is one. Past the end if there is none.
  std::size_t most_promising(const std::vector<double>& promise, const Space::Point* centre) const {
    const auto worth = [&](std::size_t place) { return place < promise.size() ? promise[place] : -1e300; };
    std::size_t best = order_.size();
    for (std::size_t place = 0; place < order_.size(); ++place) {
      if (is_tried_[place] || (best != order_.size() && worth(place) <= worth(best))) continue;
      if (centre == nullptr || differences(*centre, space_.points[order_[place]]) == 1) best = place;
    }
    return best;
  }

  std::size_t climb(const std::vector<double>& promise) {
    is_exhausted_.resize(order_.size());
    std::ranges::sort(tried_, std::greater());
    for (const auto& [speed, place] : tried_) {
      if (is_exhausted_[place]) continue;
      const std::size_t neighbour = most_promising(promise, &space_.points[order_[place]]);
      if (neighbour != order_.size()) return neighbour;
      is_exhausted_[place] = true;
    }
    return most_promising(promise, nullptr);
  }

  const Space& space_;
  const std::vector<std::size_t>& order_;  // A place is an index into this.
  const Measure& measure_;
  GaussianProcess model_;
  std::vector<bool> is_tried_, is_exhausted_;
  std::vector<std::pair<double, std::size_t>> tried_;
};

}  // namespace

Strategy parse_strategy(std::string_view name) {
  if (is_one_of(name, "exhaustive brute_force Deterministic")) return Strategy::exhaustive;
  if (is_one_of(name, "random random_sample Random")) return Strategy::random;
  if (is_one_of(name, "bayes bayes_opt")) return Strategy::bayes;
  core::refuse("the strategy is \"{}\"; it must be exhaustive, random or bayes (--strategy overrides a job's own)",
               name);
}

void search(const Space& space, Strategy strategy, std::size_t budget, std::uint64_t seed,
            const std::vector<std::size_t>& first, const Measure& measure) {
  std::vector<std::size_t> order(space.points.size());
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t left = order.size(); strategy != Strategy::exhaustive && left > 1; --left) {
    std::swap(order[left - 1], order[scramble(scramble(seed) + left) % left]);
  }
  std::stable_partition(order.begin(), order.end(),
                        [&](std::size_t point) { return std::ranges::count(first, point) > 0; });
  budget = std::min(budget, order.size());
  if (strategy == Strategy::bayes) return GuidedSearch(space, order, measure).run(budget);
  order.resize(budget);
  measure(order);
}

}  // namespace haloconv::sweep
