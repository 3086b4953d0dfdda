#include "cli/cases.hpp"
#include "core/text.hpp"
#include "plan/devices.hpp"
#include "plan/recall.hpp"

namespace haloconv::cli {
namespace {

Record record_of(const plan::Verdict& verdict, const plan::Choice& choice) {
  std::vector<std::string> candidates;
  candidates.reserve(verdict.candidates.configs.size());
  for (const core::Config& config : verdict.candidates.configs) candidates.push_back(to_text(config));
  std::vector<Record> estimates;
  estimates.reserve(verdict.candidates.estimates.size());
  for (const core::Estimate& estimate : verdict.candidates.estimates) {
    estimates.push_back(
        {{"cycles", estimate.cycles}, {"terms", std::vector<double>(estimate.terms.begin(), estimate.terms.end())}});
  }
  return {{"family", verdict.family},
          {"chosen", verdict.family == choice.config.family},
          {"reason", verdict.reason},
          {"candidates", candidates},
          {"estimates", estimates}};
}

void print(const Case& each, const plan::Choice& choice) {
  fmt::print("\n{}{}\n", each.name.empty() ? "" : each.label() + ": ", to_text(each.problem));
  fmt::print("  kernel: {}{}\n  tensor cores: {}\n  workspace: {}\n", to_text(choice.config),
             choice.measured ? " (the fastest that `find` measured)" : "", choice.tensor_cores ? "yes" : "no",
             core::readable_bytes(choice.workspace_bytes));
  for (const plan::Verdict& verdict : choice.verdicts) {
    if (verdict.family != choice.config.family) fmt::print("  not {}: {}\n", verdict.family, verdict.reason);
  }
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
    if (!options.json) return print(each, choice);
    std::vector<Record> families;
    families.reserve(choice.verdicts.size());
    for (const plan::Verdict& verdict : choice.verdicts) families.push_back(record_of(verdict, choice));
    Record record = each.record();
    append(record, cli::record_of(choice));
    append(record, {{"measured", choice.measured}, {"device", describe(device)}, {"families", families}});
    json.add(record);
  });
}

}  // namespace haloconv::cli
