#include "plan/estimate.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "cuda/rates.hpp"
#include "plan/correction.hpp"

namespace haloconv::plan {
namespace {

// How a family's measured times follow its cycles. The defaults are for a family that tuning/fit.py has no times of:
// those that were set by reasoning alone have turned out a quarter too low.
struct Calibration {
  std::string_view family;
  double start_microseconds = 0, scale = 1.25;
  double throttling = 0;  // Added to the scale of a long kernel, under which the card meets its power limit.
};

constexpr double kLongMicroseconds = 1000;

constexpr Calibration kCalibrations[] = {
#include "plan/calibrations.inc"
};

// Never reverses the order of two estimates.
auto timer_of(std::string_view family, const Floor& floor, const core::Gpu& gpu) {
  const auto* found = std::ranges::find(kCalibrations, family, &Calibration::family);
  const Calibration fit = found == std::end(kCalibrations) ? Calibration{} : *found;
  // The other families model an H100, whatever the card.
  const bool knows_the_card = family.starts_with("mma");
  return [fit, knows_the_card, &floor, clock = cuda::rates_of(gpu).cycles_per_microsecond](double cycles) {
    const double time = cycles / clock;
    const double fitted = time * (fit.scale + fit.throttling * std::min(time / kLongMicroseconds, 1.0));
    return fit.start_microseconds + (knows_the_card ? fitted : floor.on_this_card(fitted));
  };
}

}  // namespace

double microseconds_of(std::string_view family, double cycles, const Floor& floor, const core::Gpu& gpu) {
  return timer_of(family, floor, gpu)(cycles);
}

double least_microseconds(std::string_view family, const Floor& floor, const core::Gpu& gpu) {
  // Without wgmma and TMA, Hopper reaches about half of its rates.
  return gpu.arch == 90 && family.starts_with("mma") ? 2 * floor.microseconds() : 0;
}

std::vector<double> rank(core::Candidates& candidates, const Floor& floor, const core::Gpu& gpu) {
  if (candidates.configs.empty()) return {};
  if (candidates.estimates.size() != candidates.configs.size()) {
    core::fail(core::Failure::internal, "the family {} gives no estimates", candidates.configs[0].family);
  }
  const auto timer = timer_of(candidates.configs[0].family, floor, gpu);
  const std::vector<double> cycles = corrected_cycles(candidates, gpu);
  std::vector<std::size_t> order(cycles.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t place) { return cycles[place]; });
  core::Candidates ranked;
  std::vector<double> microseconds;
  for (const std::size_t place : order) {
    ranked.configs.push_back(std::move(candidates.configs[place]));
    ranked.estimates.push_back(std::move(candidates.estimates[place]));
    microseconds.push_back(timer(cycles[place]));
  }
  candidates = std::move(ranked);
  return microseconds;
}

}  // namespace haloconv::plan
