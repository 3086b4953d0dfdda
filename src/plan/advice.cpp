#include "plan/advice.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cpu/family.hpp"
#include "cuda/rates.hpp"
#include "fft/params.h"
#include "plan/plan.hpp"
#include "plan/routes.hpp"

namespace haloconv::plan {
namespace {

double time_of(const core::Problem& problem, const core::Gpu& gpu) {
  return choose(problem, gpu, {}, Verdicts::needed).microseconds;
}

double time_of(const core::Problem& problem, const core::Cpu& cpu) {
  const Routes routes(problem, cpu);
  const core::Convolution& convolution = routes.routes[0].convolution;
  return cpu::families_for(convolution, cpu).front()->cycles(convolution, cpu);
}

core::Problem without_factors(core::Problem problem) {
  problem.on_input.scaling = core::Scaling::none, problem.on_input.activation = {};
  return problem;
}

core::Problem gradient_of(core::Problem problem, core::Pass pass) {
  problem.pass = pass, problem.bias = false, problem.on_output = {};
  return problem;
}

// Such a pass of a norm moves x and a tensor like it. A small launch takes its place.
double saved_by_skipping_a_pass(const core::Problem& problem, const core::Gpu& gpu) {
  const cuda::Rates rates = cuda::rates_of(gpu);
  const double bytes = 2.0 * view_of(problem, core::Tensor::x).elements() * size_of(problem.dtype);
  return (bytes / rates.bytes_per_cycle - cuda::kFirstLaunchCycles) / rates.cycles_per_microsecond;
}

double saved_by_summing(const core::Problem& forward, const core::Gpu& gpu) {
  if (!can_sum(forward)) return 0;
  core::Problem gradient = gradient_of(forward, core::Pass::data_gradient);
  const double plain = choice_for(without_factors(gradient), gpu, {}).microseconds;
  gradient.on_output.sums = true;
  const Choice summing = choice_for(gradient, gpu, {});
  if ((summing.config.or_zero(kRouteKnob) & core::kOutputUnfused) != 0) return 0;
  return std::max(plain + saved_by_skipping_a_pass(forward, gpu) - summing.microseconds, 0.0);
}

}  // namespace

std::string fast_math_advice(const core::Problem& problem, const Device& device) {
  constexpr double kGainWorthSaying = 5;
  // Only an FFT gains that much.
  if (problem.math != core::Math::strict || core::product(problem.filter) < kernels::fft::kLeastTerms) return {};
  const auto is_empty = [&](core::Tensor tensor) { return view_of(problem, tensor).elements() == 0; };
  if (is_empty(core::Tensor::x) || is_empty(core::Tensor::y)) return {};
  core::Problem fast = problem;
  fast.math = core::Math::fast;
  const double gain = std::visit([&](const auto& on) { return time_of(problem, on) / time_of(fast, on); }, device);
  return gain > kGainWorthSaying ? fmt::format("fast math would be about {:.0f} times as fast, by FFT", gain) : "";
}

bool gains_by_loading_norm(const core::Problem& forward, bool trains, const core::Gpu& gpu) {
  // What the loaders of `mma` spend on it is reasoned, and not fitted.
  const double doubt = gpu.arch == 90 ? 1 : 1.15;
  const auto cost_of = [&](core::Problem problem) {
    const Choice fused = choice_for(problem, gpu, {});
    const bool is_in_loader = (fused.config.or_zero(kRouteKnob) & core::kInputUnfused) == 0;
    return fused.microseconds * (is_in_loader ? doubt : 1) - choice_for(without_factors(problem), gpu, {}).microseconds;
  };
  const double saved = saved_by_skipping_a_pass(forward, gpu);
  if (saved <= 0) return false;
  const double in_gradients =
      trains ? cost_of(gradient_of(forward, core::Pass::weight_gradient)) - saved_by_summing(forward, gpu) : 0;
  return cost_of(forward) + in_gradients < saved;
}

bool gains_by_summing(const core::Problem& forward, const core::Gpu& gpu) { return saved_by_summing(forward, gpu) > 0; }

}  // namespace haloconv::plan
