#include "torch/look_ahead.hpp"

#include "core/precision.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "plan/foresight.hpp"
#include "plan/miniature.hpp"
#include "torch/background.hpp"

namespace haloconv::torch {
namespace {

// With fewer, a wrong guess would hold up the kernel that is waited for.
constexpr int kLeastThreads = 4;

bool must_wait(const Route& route) {
  const cuda::Target target = cuda::target_of(route.options.device);
  return std::ranges::any_of(route.steps, [&](const Step& step) {
    return std::ranges::any_of(plan::distinct_kernels(step.choice.recipe),
                               [&](const cuda::Kernel& kernel) { return cuda::needs_compiling(kernel, target); });
  });
}

}  // namespace

void look_ahead(const Layer& layer, const Route& route, const Flags& flags, Passes gradients) {
  if (layer.device < 0 || survey != Survey::off || core::this_cpu().threads < kLeastThreads || !must_wait(route))
    return;
  // A first layer needs no data gradient, but those behind it do.
  const bool trains = gradients != Passes{};
  for (core::Problem problem : plan::foresee(layer.problem, layers_of_running_model())) {
    if (size_of(problem.dtype) == 4)
      problem.dtype = core::float32_math(flags.tf32, problem.c / problem.groups, problem.k / problem.groups);
    const Passes later =
        problem.c == layer.problem.c ? gradients : gradient_passes(trains, trains, trains && problem.bias);
    in_background([guess = Layer{problem, layer.device}, flags, later] {
      survey = Survey::off;
      start_compiling(route_of(guess, {}, kForwardOnly, flags, later));
    });
  }
}

}  // namespace haloconv::torch
