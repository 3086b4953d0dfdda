#include "plan/correction.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "plan/variety.hpp"

namespace haloconv::plan {
namespace {

// A dataset has twelve candidates of a problem, and one may be another family's.
constexpr std::size_t kMeasuredOfAFamily = 11;

bool applies(const Correction& correction, const core::Candidates& candidates, const core::Gpu& gpu) {
  const core::Estimate& estimate = candidates.estimates[0];
  return correction.family == candidates.configs[0].family && correction.arch == gpu.arch &&
         correction.multiprocessors == gpu.multiprocessors && estimate.cycles >= correction.least_cycles &&
         estimate.cycles <= correction.most_cycles &&
         correction.weights.size() == 1 + 2 * estimate.terms.size() + correction.knobs.size();
}

bool knows_knobs(const Correction& correction, const core::Config& config) {
  return std::ranges::all_of(config.knobs,
                             [&](const auto& knob) { return std::ranges::count(correction.knobs, knob.name) > 0; });
}

double log_time(const Correction& correction, const core::Config& config, const core::Estimate& estimate) {
  auto weight = correction.weights.begin();
  double sum = *weight++ * std::log(estimate.cycles);
  for (const double term : estimate.terms) {
    sum += *weight++ * std::log1p(term);
    sum += *weight++ * std::min(term / estimate.cycles, 2.0);
  }
  for (const std::string_view name : correction.knobs) {
    sum += *weight++ * std::log1p(config.knobs.find(name).value_or(0));
  }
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
  const std::vector<std::size_t> picks = varied_picks(candidates, kMeasuredOfAFamily);
  const auto is_known = [&](std::size_t pick) { return knows_knobs(*correction, candidates.configs[pick]); };
  if (!std::ranges::all_of(picks, is_known)) return;
  std::vector<double> log_times(candidates.configs.size(), INFINITY);
  for (const std::size_t pick : picks) {
    log_times[pick] = log_time(*correction, candidates.configs[pick], candidates.estimates[pick]);
  }
  log_times[0] -= correction->margin;
  std::size_t leader = 0;
  for (const std::size_t pick : picks) {
    const bool may_lead = candidates.estimates[pick].cycles <= correction->reach * candidates.estimates[0].cycles;
    if (may_lead && log_times[pick] < log_times[leader]) leader = pick;
  }
  log_times[leader] = -INFINITY;
  std::vector<std::size_t> order(log_times.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t place) { return log_times[place]; });
  core::Candidates ordered{.corrected = picks.size()};
  ordered.configs.reserve(order.size());
  ordered.estimates.reserve(order.size());
  for (const std::size_t place : order) {
    ordered.configs.push_back(std::move(candidates.configs[place]));
    ordered.estimates.push_back(std::move(candidates.estimates[place]));
  }
  candidates = std::move(ordered);
}

}  // namespace haloconv::plan
