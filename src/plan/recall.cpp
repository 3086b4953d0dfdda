#include "plan/recall.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "plan/log.hpp"
#include "plan/reuse.hpp"
#include "plan/store.hpp"

namespace haloconv::plan {
namespace {

std::vector<core::Config> fastest_first(const Timings& timings) {
  std::multimap<double, std::string> by_time;
  for (const auto& [config, time] : timings) {
    if (time) by_time.emplace(*time, config);
  }
  std::vector<core::Config> configs;
  configs.reserve(by_time.size());
  for (const auto& [time, config] : by_time) configs.push_back(core::parse_config(config));
  return configs;
}

bool is_offered(const core::Config& config, const std::vector<Verdict>& verdicts) {
  return std::ranges::any_of(
      verdicts, [&](const Verdict& verdict) { return std::ranges::count(verdict.candidates.configs, config) > 0; });
}

}  // namespace

Choice recall_or_choose(const core::Problem& problem, const Device& device, const Constraints& constraints,
                        Verdicts wanted) {
  Choice usual = choose(problem, device, constraints, wanted);
  if (!constraints.config.empty()) return usual;
  const Timings timings = StoreEntry(problem, device).read();
  if (timings.empty() || !timings.contains(to_text(usual.config))) {
    if (constraints.reproducible || level_in_environment("HALOCONV_REPRODUCIBLE") > 0) return usual;
    return with_few_kernels(problem, device, constraints, std::move(usual));
  }

  for (const core::Config& config : fastest_first(timings)) {
    if (wanted == Verdicts::needed && config.family != usual.config.family) {
      wanted = Verdicts::all;
      usual = choose(problem, device, constraints, wanted);
    }
    if (!is_offered(config, usual.verdicts)) continue;
    Choice stored = choice_of(problem, device, config);
    if (static_cast<std::uint64_t>(stored.workspace_bytes) > constraints.workspace_limit) continue;
    stored.measured = true;
    stored.verdicts = std::move(usual.verdicts);
    for (Verdict& verdict : stored.verdicts) {
      if (verdict.candidates.configs.empty()) continue;
      verdict.reason = verdict.family == config.family
                           ? ""
                           : fmt::format("it could serve, but {} is the fastest that was measured", config.family);
    }
    return stored;
  }
  return usual;
}

}  // namespace haloconv::plan
