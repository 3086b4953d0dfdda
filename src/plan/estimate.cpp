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
auto timer_of(const cuda::Family& family, const Floor& floor, const core::Gpu& gpu) {
  const auto* found = std::ranges::find(kCalibrations, family.name, &Calibration::family);
  const Calibration fit = found == std::end(kCalibrations) ? Calibration{} : *found;
  const bool knows_the_card = family.uses_mma_sync;
  return [fit, knows_the_card, &floor, clock = cuda::rates_of(gpu).cycles_per_microsecond](double cycles) {
    const double time = cycles / clock;
    const double fitted = time * (fit.scale + fit.throttling * std::min(time / kLongMicroseconds, 1.0));
    return fit.start_microseconds + (knows_the_card ? fitted : floor.on_this_card(fitted));
  };
}

}  // namespace

double microseconds_of(const cuda::Family& family, double cycles, const Floor& floor, const core::Gpu& gpu) {
  return timer_of(family, floor, gpu)(cycles);
}

double least_microseconds(const cuda::Family& family, const Floor& floor, const core::Gpu& gpu) {
  return gpu.arch == 90 && family.uses_mma_sync ? 2 * floor.microseconds() : 0;
}

std::vector<double> rank(const cuda::Family& family, core::Candidates& candidates, const Floor& floor,
                         const core::Gpu& gpu) {
  if (candidates.configs.empty()) return {};
  if (candidates.estimates.size() != candidates.configs.size()) {
    core::fail(core::Failure::internal, "the family {} gives no estimates", family.name);
  }
  const auto timer = timer_of(family, floor, gpu);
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
