#include "plan/advice.hpp"

#include <fmt/core.h>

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

bool gains_by_loading_norm(const core::Problem& forward, bool with_weight_gradient, const core::Gpu& gpu) {
  // What loaders spend on it is reasoned, and not fitted.
  constexpr double kDoubt = 1.15;
  const auto cost_of = [&](core::Problem problem) {
    const Choice fused = choice_for(problem, gpu, {});
    const bool is_in_loader = (fused.config.or_zero(kRouteKnob) & core::kInputUnfused) == 0;
    problem.on_input.scaling = core::Scaling::none, problem.on_input.activation = {};
    return fused.microseconds * (is_in_loader ? kDoubt : 1) - choice_for(problem, gpu, {}).microseconds;
  };
  core::Problem gradient = forward;
  gradient.pass = core::Pass::weight_gradient, gradient.bias = false, gradient.on_output = {};
  // A launch that writes the factors takes the place of the pass's, and a tie would only cost the host more.
  const cuda::Rates rates = cuda::rates_of(gpu);
  const double bytes = 2.0 * view_of(forward, core::Tensor::x).elements() * size_of(forward.dtype);
  const double saved = (bytes / rates.bytes_per_cycle - cuda::kFirstLaunchCycles) / rates.cycles_per_microsecond;
  return saved > 0 && cost_of(forward) + (with_weight_gradient ? cost_of(gradient) : 0) < saved;
}

}  // namespace haloconv::plan
