#include "plan/correction.hpp"

#include <algorithm>
#include <cmath>

#include "plan/variety.hpp"

namespace haloconv::plan {
namespace {

// A dataset has eight candidates of a problem, and one may be another family's.
constexpr std::size_t kMeasuredOfAFamily = 7;

bool applies(const Correction& correction, const core::Candidates& candidates, const core::Gpu& gpu) {
  const core::Config& config = candidates.configs[0];
  const core::Estimate& estimate = candidates.estimates[0];
  return correction.family == config.family && correction.arch == gpu.arch &&
         correction.multiprocessors == gpu.multiprocessors && estimate.cycles >= correction.least_cycles &&
         estimate.cycles <= correction.most_cycles &&
         correction.weights.size() == 1 + 2 * estimate.terms.size() + config.knobs.size();
}

double log_time(const Correction& correction, const core::Config& config, const core::Estimate& estimate) {
  auto weight = correction.weights.begin();
  double sum = *weight++ * std::log(estimate.cycles);
  for (const double term : estimate.terms) {
    sum += *weight++ * std::log1p(term);
    sum += *weight++ * std::min(term / estimate.cycles, 2.0);
  }
  for (const auto& [knob, value] : config.knobs) sum += *weight++ * std::log1p(value);
  return sum;
}

}  // namespace

const std::vector<Correction>& fitted_corrections() {
  // Never destroyed: other threads may still plan while the process exits.
  static const auto* const corrections = new std::vector<Correction>{
#include "plan/fitted.inc"
  };
  return *corrections;
}

void correct_order(core::Candidates& candidates, const core::Gpu& gpu, const std::vector<Correction>& corrections) {
  if (candidates.estimates.empty()) return;
  const auto correction =
      std::ranges::find_if(corrections, [&](const Correction& each) { return applies(each, candidates, gpu); });
  if (correction == corrections.end()) return;
  const auto best = static_cast<std::ptrdiff_t>(std::ranges::min(
      varied_picks(candidates, kMeasuredOfAFamily), {},
      [&](std::size_t pick) { return log_time(*correction, candidates.configs[pick], candidates.estimates[pick]); }));
  const auto to_front = [best](auto& list) { std::rotate(list.begin(), list.begin() + best, list.begin() + best + 1); };
  to_front(candidates.configs);
  to_front(candidates.estimates);
}

}  // namespace haloconv::plan
