#include <fmt/ranges.h>

#include "cli/cases.hpp"
#include "core/route.hpp"
#include "core/text.hpp"
#include "plan/advice.hpp"
#include "plan/devices.hpp"
#include "plan/peer_model.hpp"
#include "plan/recall.hpp"

namespace haloconv::cli {
namespace {

Record record_of(const plan::Verdict& verdict, const plan::Choice& choice) {
  std::vector<std::string> candidates;
  candidates.reserve(verdict.candidates.configs.size());
  for (const core::Config& config : verdict.candidates.configs) candidates.push_back(to_text(config));
  std::vector<Record> estimates;
  estimates.reserve(verdict.candidates.estimates.size());
  for (std::size_t i = 0; i < verdict.microseconds.size(); ++i) {
    const core::Estimate& estimate = verdict.candidates.estimates[i];
    estimates.push_back({{"us", verdict.microseconds[i]},
                         {"cycles", estimate.cycles},
                         {"terms", std::vector<double>(estimate.terms.begin(), estimate.terms.end())}});
  }
  return {{"family", verdict.family},
          {"chosen", verdict.family == choice.config.family},
          {"reason", verdict.reason},
          {"candidates", candidates},
          {"estimates", estimates}};
}

// The steps that the choice leaves to passes of their own, in the order in which they run.
std::vector<std::string> unfused_steps(const core::Problem& problem, const plan::Device& device,
                                       const plan::Choice& choice) {
  const std::optional<core::Index> name = choice.config.knobs.find("unfused");
  if (!name) return {};
  const core::Route route = route_of(problem, static_cast<int>(*name), std::holds_alternative<core::Gpu>(device));
  std::vector<std::string> steps;
  if (route.input) steps.emplace_back("input");
  if (route.residual) steps.emplace_back("residual");
  if (route.gradient) steps.emplace_back("gradient");
  if (route.norm) steps.emplace_back("norm");
  if (route.activation || (route.norm && route.norm->activation)) steps.emplace_back("activation");
  if (route.moments) steps.emplace_back("moments");
  if (route.sums) steps.emplace_back("sums");
  return steps;
}

void print(const Case& each, const plan::Choice& choice, const std::vector<std::string>& unfused,
           const std::string& advice) {
  fmt::print("\n{}{}\n", each.name.empty() ? "" : each.label() + ": ", to_text(each.problem));
  fmt::print("  kernel: {}{}\n  tensor cores: {}\n  workspace: {}\n", to_text(choice.config),
             choice.measured ? " (the fastest that `find` measured)" : "", choice.tensor_cores ? "yes" : "no",
             core::readable_bytes(choice.workspace_bytes));
  if (choice.microseconds > 0) {
    fmt::print("  {} time: {:.1f} us\n", choice.measured ? "measured" : "estimated", choice.microseconds);
  }
  if (!advice.empty()) fmt::print("  advice: {}\n", advice);
  if (is_fused(each.problem) || !unfused.empty()) {
    fmt::print("  in passes of their own: {}\n",
               unfused.empty() ? "nothing" : fmt::format("{}", fmt::join(unfused, ", ")));
  }
  for (const plan::Verdict& verdict : choice.verdicts) {
    if (verdict.family != choice.config.family) fmt::print("  not {}: {}\n", verdict.family, verdict.reason);
  }
}

Record times_of(const core::Problem& problem, const plan::Choice& choice, const core::Gpu& gpu) {
  const plan::PeerFeatures peer = plan::peer_features(problem);
  return {{"estimated_us", choice.microseconds},
          {"peer_us", plan::peer_microseconds(problem, gpu)},
          {"peer_features", std::vector<double>(peer.begin(), peer.end())},
          {"reason_to_pass_on", plan::reason_to_pass_on(problem, choice, gpu, 0)}};
}

plan::Device device_to_explain(const ExplainOptions& options) {
  if (options.arch.empty()) return plan::describe_device(device_of(options), options.threads);
  if (options.device == "cpu") core::refuse("--arch is {}: it cannot go with --device cpu", core::quote(options.arch));
  return core::typical_gpu(options.arch);
}

}  // namespace

int run(const ExplainOptions& options) {
  const std::vector<Case> cases = read_cases(options);
  const plan::Device device = device_to_explain(options);
  if (!options.json) fmt::print("Planned for {}.\n", describe(device));
  JsonList json(options.json);
  return for_each_case(cases, json, [&](const Case& each) {
    const plan::Choice choice = plan::recall_or_choose(each.problem, device, each.constraints);
    const std::vector<std::string> unfused = unfused_steps(each.problem, device, choice);
    const std::string advice = plan::fast_math_advice(each.problem, device);
    if (!options.json) return print(each, choice, unfused, advice);
    std::vector<Record> families;
    families.reserve(choice.verdicts.size());
    for (const plan::Verdict& verdict : choice.verdicts) families.push_back(record_of(verdict, choice));
    Record record = each.record();
    append(record, cli::record_of(choice));
    if (const auto* gpu = std::get_if<core::Gpu>(&device)) append(record, times_of(each.problem, choice, *gpu));
    append(record, {{"measured", choice.measured},
                    {"unfused", unfused},
                    {"advice", advice},
                    {"device", describe(device)},
                    {"families", families}});
    json.add(record);
  });
}

}  // namespace haloconv::cli
