#include "plan/reuse.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>
#include <set>

#include "core/problem_text.hpp"
#include "cuda/per_process.hpp"

namespace haloconv::plan {
namespace {

using Kernels = std::set<std::string>;  // By source.

// The estimated slowdown that is accepted among a layer's first one, two, three... choices.
constexpr std::array kSlowdownAllowed{1.0, 1.03, 1.1, 1.3, std::numeric_limits<double>::infinity()};
// For a family that gives no estimates.
constexpr double kSlowdownOfPlace = 0.015;

// For each layer, the kernels that it had after each choice that added some. The lists only grow, and the shortest
// that serves is taken, so nothing that comes later can change an answer.
struct History {
  std::mutex mutex;
  std::map<std::string, std::vector<Kernels>> by_layer;
};

std::string layer_of(core::Problem problem, const core::Gpu& gpu) {
  problem.n = 1;
  problem.input = {1, 1, 1};
  problem.x_strides = problem.y_strides = {};
  return fmt::format("{} on {}", to_text(problem), gpu.name);
}

Kernels kernels_of(const cuda::Recipe& recipe) {
  Kernels kernels;
  for (const auto* launches : {&recipe.packing, &recipe.launches}) {
    for (const cuda::Launch& launch : *launches) kernels.insert(launch.kernel.source());
  }
  return kernels;
}

struct Option {
  Choice choice;
  Kernels kernels;
  double slowdown;
};

std::vector<Option> options_of(const core::Problem& problem, const Device& device, const Constraints& constraints,
                               const Choice& usual) {
  const auto& [configs, rejection, estimates] =
      std::ranges::find(usual.verdicts, usual.config.family, &Verdict::family)->candidates;
  const std::size_t first = std::ranges::find(configs, usual.config) - configs.begin();
  std::vector<Option> options;
  for (std::size_t i = first; i < configs.size(); ++i) {
    Choice choice = choice_of(problem, device, configs[i]);
    if (static_cast<std::uint64_t>(choice.workspace_bytes) > constraints.workspace_limit) continue;
    const double slowdown =
        estimates.empty() ? 1 + kSlowdownOfPlace * (i - first) : estimates[i].cycles / estimates[first].cycles;
    Kernels kernels = kernels_of(choice.recipe);
    options.push_back({std::move(choice), std::move(kernels), slowdown});
  }
  return options;
}

}  // namespace

Choice with_few_kernels(const core::Problem& problem, const Device& device, const Constraints& constraints,
                        Choice usual) {
  const auto* gpu = std::get_if<core::Gpu>(&device);
  if (gpu == nullptr || usual.verdicts.empty()) return usual;
  std::vector<Option> options = options_of(problem, device, constraints, usual);

  History& history = cuda::per_process<History>();
  const std::lock_guard lock(history.mutex);
  std::vector<Kernels>& stages = history.by_layer[layer_of(problem, *gpu)];
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    for (Option& option : options) {
      if (option.slowdown > kSlowdownAllowed[std::min(stage, kSlowdownAllowed.size() - 1)]) continue;
      if (!std::ranges::includes(stages[stage], option.kernels)) continue;
      option.choice.verdicts = std::move(usual.verdicts);
      return std::move(option.choice);
    }
  }
  Kernels all = stages.empty() ? Kernels() : stages.back();
  all.merge(options.front().kernels);
  stages.push_back(std::move(all));
  return usual;
}

}  // namespace haloconv::plan
