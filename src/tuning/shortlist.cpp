#include "tuning/shortlist.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "tuning/variety.hpp"

namespace haloconv::tuning {
namespace {

// Estimates err most between families, so the first candidate of each that is within reach comes early.
constexpr std::ptrdiff_t kPlaceOfRivals = 2;
constexpr double kReachOfRivals = 2.5;

// The candidates of one family that are within the constraints. If there are none, `reason` says why.
std::vector<plan::Choice> choices_of(const plan::Verdict& verdict, const core::Problem& problem,
                                     const plan::Device& device, const plan::Constraints& constraints, std::size_t most,
                                     std::string& reason) {
  const core::Config forced = plan::forced_config(constraints);
  std::vector<plan::Choice> choices;
  core::Index least_workspace = std::numeric_limits<core::Index>::max();
  reason = verdict.reason;
  for (const std::size_t pick : varied_picks(verdict.candidates.configs, verdict.microseconds)) {
    const core::Config& config = verdict.candidates.configs[pick];
    if (choices.size() == most || !plan::agrees(config, forced)) continue;
    plan::Choice choice = plan::choice_of(problem, device, config, constraints.workspace_limit);
    least_workspace = std::min(least_workspace, choice.workspace_bytes);
    reason = plan::over_the_limit(least_workspace, constraints.workspace_limit);
    if (static_cast<std::uint64_t>(choice.workspace_bytes) <= constraints.workspace_limit) {
      choices.push_back(std::move(choice));
    }
  }
  return choices;
}

}  // namespace

Shortlist shortlist(const core::Problem& problem, const plan::Device& device, const plan::Constraints& constraints,
                    int most) {
  const std::size_t room = most > 0 ? most : std::numeric_limits<std::size_t>::max();
  plan::Choice usual = plan::choose(problem, device, constraints);
  if (usual.verdicts.empty()) return {};
  Shortlist list{.choices = {plan::choice_of(problem, device, usual.config)},
                 .last_resort = usual.verdicts.back().family};
  // The chosen family first, then the others by their estimates.
  std::ranges::stable_sort(usual.verdicts, {}, [&](const plan::Verdict& verdict) {
    return std::pair(verdict.family != usual.config.family, verdict.microseconds.empty() ? 0 : verdict.microseconds[0]);
  });
  std::vector<plan::Choice> rivals;
  for (const plan::Verdict& verdict : usual.verdicts) {
    std::string reason;
    std::vector<plan::Choice> choices = choices_of(verdict, problem, device, constraints, room, reason);
    if (choices.empty()) {
      list.exclusions.push_back({verdict.family, {}, std::move(reason)});
      continue;
    }
    std::erase_if(choices, [&](const plan::Choice& choice) { return choice.config == usual.config; });
    bool is_rival = verdict.family != usual.config.family && !verdict.microseconds.empty() &&
                    verdict.microseconds[0] < kReachOfRivals * usual.microseconds;
    for (plan::Choice& choice : choices)
      (std::exchange(is_rival, false) ? rivals : list.choices).push_back(std::move(choice));
  }
  list.choices.insert(list.choices.begin() + std::min(kPlaceOfRivals, std::ssize(list.choices)),
                      std::make_move_iterator(rivals.begin()), std::make_move_iterator(rivals.end()));
  if (list.choices.size() > room) list.choices.resize(room);
  return list;
}

std::vector<cuda::Kernel> kernels_of(std::span<const plan::Choice> choices) {
  std::vector<cuda::Kernel> kernels;
  for (const plan::Choice& choice : choices) {
    for (const auto* launches : {&choice.recipe.packing, &choice.recipe.launches}) {
      for (const cuda::Launch& launch : *launches) kernels.push_back(launch.kernel);
    }
  }
  return kernels;
}

}  // namespace haloconv::tuning
