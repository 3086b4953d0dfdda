#include "plan/advice.hpp"

#include <fmt/core.h>

#include "cpu/family.hpp"
#include "fft/params.h"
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

}  // namespace haloconv::plan
