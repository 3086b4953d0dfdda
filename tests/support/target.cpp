#include "support/target.hpp"

#include <map>
#include <tuple>
#include <utility>

#include "core/error.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "cuda/gpu.hpp"
#include "emulator/emulator.hpp"
#include "plan/devices.hpp"
#include "plan/plan.hpp"

namespace haloconv::testing {

Target on_cpu(std::string config) { return {Target::Kind::cpu, std::move(config)}; }

Target on_emulator(std::string config, int arch, int multiprocessors) {
  Target target{Target::Kind::emulator, std::move(config), core::typical_gpu(fmt::format("sm_{}", arch))};
  target.emulated.multiprocessors = multiprocessors;
  return target;
}

Target on_gpu(std::string config) { return {Target::Kind::gpu, std::move(config)}; }

bool has_gpu() { return plan::resolve_device(plan::kAutoDevice) != plan::kCpuDevice; }

plan::Choice choice_for(const core::Problem& problem, const Target& target) {
  const plan::Device device =
      target.kind == Target::Kind::emulator
          ? target.emulated
          : plan::describe_device(target.kind == Target::Kind::gpu ? 0 : plan::kCpuDevice, target.threads);
  return plan::choose(problem, device, {.config = target.config});
}

std::optional<core::Config> any_candidate(const core::Problem& problem, const Target& target,
                                          std::mt19937_64& random) try {
  for (const plan::Verdict& verdict : choice_for(problem, target).verdicts) {
    const std::vector<core::Config>& configs = verdict.candidates.configs;
    if (verdict.family == target.config) return configs[random() % configs.size()];
  }
  return std::nullopt;
} catch (const core::Error& error) {
  if (error.failure() == core::Failure::internal) throw;
  return std::nullopt;
}

void compile_ahead(const std::vector<Job>& jobs) {
  std::map<std::tuple<Target::Kind, int, std::string>, std::vector<cuda::Kernel>> batches;
  for (const auto& [problem, target] : jobs) {
    if (target.kind == Target::Kind::cpu) continue;
    try {
      const cuda::Recipe recipe = choice_for(problem, target).recipe;
      auto& batch = batches[{target.kind, target.emulated.arch, target.overlay}];
      for (const cuda::Launch& launch : recipe.packing) batch.push_back(launch.kernel);
      for (const cuda::Launch& launch : recipe.launches) batch.push_back(launch.kernel);
    } catch (const core::Error&) {
      continue;
    }
  }
  for (const auto& [key, kernels] : batches) {
    const auto& [kind, arch, overlay] = key;
    if (kind == Target::Kind::gpu) {
      cuda::binaries_for(kernels, cuda::target_of(0));
    } else {
      emulator::compile({.gpu = {.arch = arch}, .overlay = overlay}, kernels);
    }
  }
}

}  // namespace haloconv::testing
