#include "plan/choice.hpp"

#include <algorithm>
#include <optional>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "core/text.hpp"
#include "plan/routes.hpp"

namespace haloconv::plan {
namespace {

auto families_of(const core::Cpu& /*cpu*/) { return cpu::families(); }
auto families_of(const core::Gpu& /*gpu*/) { return cuda::families(); }
auto preferred(const Routes& /*routes*/, const core::Cpu& /*cpu*/) { return cpu::families(); }
auto preferred(const Routes& routes, const core::Gpu& gpu) {
  return cuda::families_for(routes.routes[0].convolution, gpu);
}

Choice build(const cpu::Family& family, const Routes& routes, const core::Cpu& cpu, const core::Config& config) {
  return {.config = config, .workspace_bytes = routine_of(family, routes, cpu, config)->workspace_bytes()};
}

Choice build(const cuda::Family& family, const Routes& routes, const core::Gpu& gpu, const core::Config& config) {
  cuda::Recipe recipe = recipe_of(family, routes, gpu, config);
  return {config, recipe.tensor_cores, recipe.workspace_bytes(), {}, std::move(recipe)};
}

// A whole config may be forced that only other sizes of the layer are offered, since this one may have run on it.
void add_forced(core::Candidates& /*all*/, const core::Config& /*forced*/, const cpu::Family& /*family*/,
                const Routes& /*routes*/, const core::Cpu& /*cpu*/) {}

void add_forced(core::Candidates& all, const core::Config& forced, const cuda::Family& family, const Routes& routes,
                const core::Gpu& gpu) {
  if (std::ranges::count(all.configs, forced) > 0) return;
  core::Candidates like;
  try {
    like = candidates_like(forced, family, routes, gpu);
  } catch (const core::Error&) {
    return;  // It lacks some knobs, so it only narrows the candidates.
  }
  const auto found = std::ranges::find(like.configs, forced);
  if (found == like.configs.end()) return;
  all.configs.push_back(*found);
  all.estimates.push_back(like.estimates.at(found - like.configs.begin()));
}

// The first candidate that agrees with the forced knobs and fits the limit. If there is none, the verdict says why.
template <class Build>
std::optional<Choice> first_fit(Verdict& verdict, const core::Config& forced, std::uint64_t limit, const Build& build) {
  std::optional<core::Index> least_workspace;
  // Some knobs are written only when set, so a whole config can agree with a longer one.
  const bool is_whole = std::ranges::count(verdict.candidates.configs, forced) > 0;
  for (const core::Config& config : verdict.candidates.configs) {
    if (is_whole ? config != forced : !agrees(config, forced)) continue;
    Choice choice = build(config);
    if (static_cast<std::uint64_t>(choice.workspace_bytes) <= limit) return choice;
    least_workspace = std::min(choice.workspace_bytes, least_workspace.value_or(choice.workspace_bytes));
  }
  verdict.reason = least_workspace ? over_the_limit(*least_workspace, limit)
                                   : fmt::format("none of its candidates has those knobs; the first is {}",
                                                 to_text(verdict.candidates.configs[0]));
  return std::nullopt;
}

[[noreturn]] void explain_failure(const core::Problem& problem, const core::Config& forced,
                                  const std::vector<Verdict>& verdicts) {
  if (forced.family.empty() && is_fused(problem)) {
    // The last family has a config that needs nothing beyond the route's tensor.
    core::refuse("workspace_limit is too small for the fusions of {}: {}", to_text(problem), verdicts.back().reason);
  }
  if (forced.family.empty()) core::fail(core::Failure::internal, "no family serves {}", to_text(problem));
  std::string families;
  for (const Verdict& verdict : verdicts) {
    if (verdict.family == forced.family) {
      core::refuse("config is {}, which cannot serve {}: {}", core::quote(to_text(forced)), to_text(problem),
                   verdict.reason);
    }
    families += " " + verdict.family;
  }
  core::refuse("config is {}: on this device, its family must be one of{}", core::quote(to_text(forced)), families);
}

template <class Processor>
Choice choose_on(const core::Problem& problem, const Processor& processor, const core::Config& forced,
                 std::uint64_t workspace_limit, Verdicts wanted) {
  const Routes routes(problem, processor);
  std::optional<Choice> choice;
  std::vector<Verdict> verdicts;
  for (const auto* family : preferred(routes, processor)) {
    const bool needed = !choice && (forced.family.empty() || forced.family == family->name);
    if (!needed && wanted == Verdicts::needed) continue;
    Verdict& verdict =
        verdicts.emplace_back(Verdict{candidates_of(*family, routes, processor), std::string(family->name), {}});
    if (verdict.candidates.configs.empty()) {
      verdict.reason = verdict.candidates.rejection;
    } else if (!forced.family.empty() && forced.family != family->name) {
      verdict.reason = fmt::format("it could serve, but {} was forced", forced.family);
    } else if (choice) {
      verdict.reason = fmt::format("it could serve, but {} is preferred", choice->config.family);
    } else {
      if (!forced.knobs.empty()) add_forced(verdict.candidates, forced, *family, routes, processor);
      choice = first_fit(verdict, forced, workspace_limit,
                         [&](const core::Config& config) { return build(*family, routes, processor, config); });
    }
  }
  // The error lists every family.
  if (!choice && wanted == Verdicts::needed)
    return choose_on(problem, processor, forced, workspace_limit, Verdicts::all);
  if (!choice) explain_failure(problem, forced, verdicts);
  choice->verdicts = std::move(verdicts);
  return std::move(*choice);
}

}  // namespace

Choice choose(const core::Problem& problem, const Device& device, const Constraints& constraints, Verdicts wanted) {
  validate(problem);
  const core::Config forced = forced_config(constraints);
  const auto written = written_tensor(problem.pass);
  if (written && view_of(problem, *written).elements() == 0) return {.config = {std::string(kEmptyFamily), {}}};
  return std::visit(
      [&](const auto& processor) { return choose_on(problem, processor, forced, constraints.workspace_limit, wanted); },
      device);
}

Choice choice_of(const core::Problem& problem, const Device& device, const core::Config& config) {
  const auto build_on = [&](const auto& processor) {
    for (const auto* family : families_of(processor)) {
      if (family->name == config.family) return build(*family, Routes(problem, processor), processor, config);
    }
    core::fail(core::Failure::internal, "there is no family {}", config.family);
  };
  return std::visit(build_on, device);
}

core::Candidates candidates_like(const core::Config& config, const core::Problem& problem, const core::Gpu& gpu) {
  const auto families = cuda::families();
  return candidates_like(config, **std::ranges::find(families, config.family, &cuda::Family::name),
                         Routes(problem, gpu), gpu);
}

bool agrees(const core::Config& candidate, const core::Config& forced) {
  const auto is_shared = [&](const core::Knob& knob) { return candidate.knobs.find(knob.name) == knob.value; };
  return (forced.family.empty() || forced.family == candidate.family) && std::ranges::all_of(forced.knobs, is_shared);
}

std::string over_the_limit(core::Index workspace_bytes, std::uint64_t limit) {
  return fmt::format("it needs {} bytes of workspace, and the limit is {}", workspace_bytes, limit);
}

core::Config forced_config(const Constraints& constraints) {
  return constraints.config.empty() ? core::Config{} : core::parse_config(constraints.config);
}

}  // namespace haloconv::plan
