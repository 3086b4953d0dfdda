#include "checking/check.hpp"
#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "doctor/report.hpp"

namespace haloconv::doctor {
namespace {

using core::DType;

constexpr DType kTypes[] = {DType::f16, DType::bf16, DType::tf32, DType::f32, DType::f64};
constexpr core::Index kSamples = 512;

// A layer of the kind that the fastest kernels serve, with sizes that leave ragged tiles.
std::vector<core::Problem> passes_in(DType type) {
  return core::parse_layer(
             fmt::format("n=2 c=32 k=32 input=5x9x17 filter=3 pad=1 bias=1 layout=last dtype={}", core::name(type)),
             "fdwb")
      .passes;
}

// All at once, which is several times quicker than plan by plan.
void compile_ahead(int ordinal) {
  const core::Gpu& gpu = cuda::gpu_at(ordinal);
  std::vector<cuda::Kernel> kernels;
  for (const DType type : kTypes) {
    for (const core::Problem& problem : passes_in(type)) {
      const cuda::Recipe recipe = plan::choose(problem, gpu).recipe;
      for (const cuda::Launch& launch : recipe.packing) kernels.push_back(launch.kernel);
      for (const cuda::Launch& launch : recipe.launches) kernels.push_back(launch.kernel);
    }
  }
  try {
    cuda::binaries_for(kernels, cuda::target_of(ordinal));
  } catch (const core::Error&) {
    // The trial that needs the kernel meets the error again, and reports it.
  }
}

Trial run_trial(const core::Problem& problem, int device) {
  Trial trial{.dtype = problem.dtype, .pass = problem.pass, .problem = core::to_text(problem)};
  try {
    const plan::Plan plan(problem, {.device = device, .vetted = false});
    trial.family = plan.choice().config.family;
    trial.tensor_cores = plan.choice().tensor_cores;
    // Integers show any wrong term; real values show a loss of precision.
    for (const checking::Values values : {checking::Values::exact, checking::Values::real}) {
      if (trial.detail.empty()) trial.detail = checking::check(plan, {.values = values, .samples = kSamples}).failure;
    }
    trial.outcome = trial.detail.empty() ? Trial::Outcome::passed : Trial::Outcome::failed;
  } catch (const core::Error& error) {
    trial.outcome = outcome_of(error);
    trial.detail = error.what();
  }
  return trial;
}

}  // namespace

Trial::Outcome outcome_of(const core::Error& error) {
  const bool lacks = error.failure() == core::Failure::unavailable || error.failure() == core::Failure::out_of_memory;
  return lacks ? Trial::Outcome::not_run : Trial::Outcome::failed;
}

std::vector<Trial> self_test(int device) {
  if (device != plan::kCpuDevice) compile_ahead(device);
  std::vector<Trial> trials;
  for (const DType type : kTypes) {
    for (const core::Problem& problem : passes_in(type)) trials.push_back(run_trial(problem, device));
  }
  return trials;
}

std::vector<DType> tensor_core_types(const core::Gpu& gpu) {
  // These sm_75 cards accept the tensor cores' instructions, but have none.
  if (gpu.name.find("GTX 16") != std::string::npos) return {};
  std::vector<DType> types;
  for (const DType type : kTypes) {
    if (plan::choose(passes_in(type).front(), gpu).tensor_cores) types.push_back(type);
  }
  return types;
}

}  // namespace haloconv::doctor
