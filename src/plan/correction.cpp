#include "plan/correction.hpp"

#include <algorithm>
#include <cmath>

namespace haloconv::plan {
namespace {

bool applies(const Correction& correction, const core::Candidates& candidates, const core::Gpu& gpu) {
  const core::Estimate& estimate = candidates.estimates[0];
  return correction.family == candidates.configs[0].family && correction.arch == gpu.arch &&
         correction.multiprocessors == gpu.multiprocessors && estimate.cycles >= correction.least_cycles &&
         estimate.cycles <= correction.most_cycles &&
         correction.weights.size() == 1 + 2 * estimate.terms.size() + correction.knobs.size();
}

bool knows_knobs(const Correction& correction, const core::Config& config) {
  return std::ranges::all_of(config.knobs, [&](const auto& knob) {
    return knob.value == 0 || std::ranges::count(correction.knobs, knob.name) > 0;
  });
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

std::vector<double> corrected_cycles(const core::Candidates& candidates, const core::Gpu& gpu,
                                     const std::vector<Correction>& corrections) {
  std::vector<double> cycles(candidates.estimates.size());
  std::ranges::transform(candidates.estimates, cycles.begin(), &core::Estimate::cycles);
  if (cycles.empty()) return cycles;
  const auto correction =
      std::ranges::find_if(corrections, [&](const Correction& each) { return applies(each, candidates, gpu); });
  if (correction == corrections.end() || !knows_knobs(*correction, candidates.configs[0])) return cycles;
  const double first = log_time(*correction, candidates.configs[0], candidates.estimates[0]) - correction->margin;
  for (std::size_t i = 1; i < cycles.size(); ++i) {
    if (cycles[i] > correction->reach * cycles[0] || !knows_knobs(*correction, candidates.configs[i]) ||
        candidates.estimates[i].terms.size() != candidates.estimates[0].terms.size()) {
      continue;
    }
    cycles[i] = cycles[0] * std::exp(log_time(*correction, candidates.configs[i], candidates.estimates[i]) - first);
  }
  return cycles;
}

}  // namespace haloconv::plan
