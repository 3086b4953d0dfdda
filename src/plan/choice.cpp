#include "plan/choice.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "core/text.hpp"
#include "plan/estimate.hpp"
#include "plan/routes.hpp"

namespace haloconv::plan {
namespace {

// A family's lead is counted as if both times were so much longer, since short ones are the least certain.
constexpr double kMicrosecondsOfDoubt = 15;
// Below this floor a launch is nearly all of the time, and further kernels are not worth compiling.
constexpr double kTinyMicroseconds = 0.2;

// What a choice asks of a back end.
struct OnCpu {
  OnCpu(const core::Problem& problem, const core::Cpu& given) : cpu(given), routes(problem, given) {}

  auto families() const { return cpu::families_for(routes.routes[0].convolution, cpu); }
  static bool may_beat(const cpu::Family& /*family*/, double /*microseconds*/) { return false; }
  static double time_to_beat(const cpu::Family& /*family*/, double /*microseconds*/) { return 0; }

  Verdict verdict_of(const cpu::Family& family, const core::Config& forced) const {
    Verdict verdict{candidates_of(family, routes, cpu), std::string(family.name)};
    // A config that a workspace limit has narrowed may be forced too.
    core::Config plain = forced;
    if (plain.knobs.take(kThreadsKnob) > 0 && std::ranges::count(verdict.candidates.configs, plain) > 0) {
      verdict.candidates.configs.push_back(forced);
    }
    return verdict;
  }

  // A limit takes away threads before it changes the config, so that the bits do not depend on their number.
  Choice build(const cpu::Family& family, const core::Config& config, std::uint64_t limit) const {
    const auto on = [&](int threads) {
      Choice choice{.config = config};
      if (threads < cpu.threads) choice.config.knobs.add(kThreadsKnob, threads);
      choice.workspace_bytes = routine_of(family, routes, cpu, choice.config)->workspace_bytes();
      return choice;
    };
    const auto fits = [&](int threads) { return static_cast<std::uint64_t>(on(threads).workspace_bytes) <= limit; };
    Choice all = on(cpu.threads);
    if (static_cast<std::uint64_t>(all.workspace_bytes) <= limit) return all;
    std::vector<int> counts(cpu.threads - 1);
    std::iota(counts.begin(), counts.end(), 1);
    return on(std::max(1, static_cast<int>(std::ranges::partition_point(counts, fits) - counts.begin())));
  }

  const core::Cpu& cpu;
  Routes routes;
};

struct OnGpu {
  OnGpu(const core::Problem& problem, const core::Gpu& given)
      : gpu(given), routes(problem, given), floor(problem, given) {}

  auto families() const { return cuda::families_for(routes.routes[0].convolution, gpu); }
  static double time_to_beat(const cuda::Family& family, double microseconds) {
    return (microseconds + kMicrosecondsOfDoubt) / family.lead - kMicrosecondsOfDoubt;
  }
  bool may_beat(const cuda::Family& family, double microseconds) const {
    return floor.microseconds() > kTinyMicroseconds && least_microseconds(family, floor, gpu) < microseconds;
  }

  Verdict verdict_of(const cuda::Family& family, const core::Config& forced) const {
    Verdict verdict{candidates_of(family, routes, gpu), std::string(family.name)};
    verdict.microseconds = rank(family, verdict.candidates, floor, gpu);
    if (forced.family == family.name && !forced.knobs.empty()) add_forced(verdict, family, forced);
    return verdict;
  }

  Choice build(const cuda::Family& family, const core::Config& config, std::uint64_t /*limit*/) const {
    cuda::Recipe recipe = recipe_of(family, routes, gpu, config);
    return {config, recipe.tensor_cores, recipe.workspace_bytes(), {}, std::move(recipe)};
  }

  // A whole config may be forced that only other sizes of the layer are offered, since this one may have run on it.
  void add_forced(Verdict& verdict, const cuda::Family& family, const core::Config& forced) const {
    core::Candidates& all = verdict.candidates;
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
    verdict.microseconds.push_back(microseconds_of(family, all.estimates.back().cycles, floor, gpu));
  }

  const core::Gpu& gpu;
  Routes routes;
  Floor floor;
};

OnCpu back_end(const core::Problem& problem, const core::Cpu& cpu) { return {problem, cpu}; }
OnGpu back_end(const core::Problem& problem, const core::Gpu& gpu) { return {problem, gpu}; }

// The first candidate that agrees with the forced knobs, fits the limit and is estimated to take under `to_beat`.
// If a knob or the limit stands in the way, the verdict says so.
template <class Build>
std::optional<Choice> first_fit(Verdict& verdict, const core::Config& forced, std::uint64_t limit, double to_beat,
                                const Build& build) {
  const std::vector<core::Config>& configs = verdict.candidates.configs;
  std::optional<core::Index> least_workspace;
  // Some knobs are written only when set, so a whole config can agree with a longer one.
  const bool is_whole = std::ranges::count(configs, forced) > 0;
  for (std::size_t i = 0; i < configs.size(); ++i) {
    if (is_whole ? configs[i] != forced : !agrees(configs[i], forced)) continue;
    const double microseconds = verdict.microseconds.empty() ? 0 : verdict.microseconds[i];
    if (microseconds >= to_beat) return std::nullopt;
    Choice choice = build(configs[i]);
    choice.microseconds = microseconds;
    if (static_cast<std::uint64_t>(choice.workspace_bytes) <= limit) return choice;
    least_workspace = std::min(choice.workspace_bytes, least_workspace.value_or(choice.workspace_bytes));
  }
  verdict.reason = least_workspace
                       ? over_the_limit(*least_workspace, limit)
                       : fmt::format("none of its candidates has those knobs; the first is {}", to_text(configs[0]));
  return std::nullopt;
}

std::string why_not(const Verdict& verdict, const Choice& choice, const core::Config& forced) {
  if (!forced.family.empty()) return fmt::format("it could serve, but {} was forced", forced.family);
  if (verdict.microseconds.empty()) return fmt::format("it could serve, but {} is preferred", choice.config.family);
  return fmt::format("it could serve, in an estimated {:.1f} us, but {} is preferred", verdict.microseconds[0],
                     choice.config.family);
}

[[noreturn]] void explain_failure(const core::Problem& problem, const core::Config& forced,
                                  const std::vector<Verdict>& verdicts) {
  if (forced.family.empty() && problem.fp8 != core::Fp8::no) {
    const auto mma = std::ranges::find(verdicts, "mma", &Verdict::family);
    core::refuse("fp8 is set, but this device cannot run {}: {}", to_text(problem),
                 (mma != verdicts.end() ? *mma : verdicts.back()).reason);
  }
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

template <class BackEnd>
Choice choose_on(const core::Problem& problem, const BackEnd& back_end, const core::Config& forced,
                 std::uint64_t workspace_limit, Verdicts wanted) {
  std::optional<Choice> choice;
  std::vector<Verdict> verdicts;
  for (const auto* family : back_end.families()) {
    const double to_beat = choice ? back_end.time_to_beat(*family, choice->microseconds) : INFINITY;
    const bool may_win =
        forced.family.empty() ? !choice || back_end.may_beat(*family, to_beat) : forced.family == family->name;
    if (!may_win && wanted == Verdicts::needed) continue;
    Verdict& verdict = verdicts.emplace_back(back_end.verdict_of(*family, forced));
    if (verdict.candidates.configs.empty()) {
      verdict.reason = verdict.candidates.rejection;
    } else if (may_win) {
      const auto build = [&](const core::Config& config) { return back_end.build(*family, config, workspace_limit); };
      if (auto better = first_fit(verdict, forced, workspace_limit, to_beat, build)) choice = std::move(better);
    }
  }
  // The error lists every family.
  if (!choice && wanted == Verdicts::needed)
    return choose_on(problem, back_end, forced, workspace_limit, Verdicts::all);
  if (!choice) explain_failure(problem, forced, verdicts);
  for (Verdict& verdict : verdicts) {
    if (verdict.reason.empty() && verdict.family != choice->config.family) {
      verdict.reason = why_not(verdict, *choice, forced);
    }
  }
  choice->verdicts = std::move(verdicts);
  return std::move(*choice);
}

}  // namespace

Choice choose(const core::Problem& problem, const Device& device, const Constraints& constraints, Verdicts wanted) {
  validate(problem);
  const core::Config forced = forced_config(constraints);
  const auto written = written_tensor(problem.pass);
  if (written && view_of(problem, *written).elements() == 0) return {.config = {std::string(kEmptyFamily), {}}};
  const auto choose_for = [&](const auto& processor) {
    return choose_on(problem, back_end(problem, processor), forced, constraints.workspace_limit, wanted);
  };
  return std::visit(choose_for, device);
}

Choice choice_of(const core::Problem& problem, const Device& device, const core::Config& config,
                 std::uint64_t workspace_limit) {
  const auto build_for = [&](const auto& processor) {
    const auto on = back_end(problem, processor);
    for (const auto* family : on.families()) {
      if (family->name == config.family) return on.build(*family, config, workspace_limit);
    }
    core::fail(core::Failure::internal, "there is no family {}", config.family);
  };
  return std::visit(build_for, device);
}

Choice in_place_of(Choice usual, Choice other, std::string_view merit) {
  other.verdicts = std::move(usual.verdicts);
  for (Verdict& verdict : other.verdicts) {
    if (verdict.candidates.configs.empty()) continue;
    const std::string& family = other.config.family;
    verdict.reason = verdict.family == family ? "" : fmt::format("it could serve, but {} {}", family, merit);
  }
  return other;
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
