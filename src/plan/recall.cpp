#include "plan/recall.hpp"

#include <algorithm>
#include <tuple>

#include "plan/shared_kernels.hpp"
#include "plan/store.hpp"

namespace haloconv::plan {
namespace {

struct Entry {
  bool is_fallback = false;  // Taken only if all that compete are wrong or over the limit.
  double microseconds = 0;
  std::string measured_text;  // Equal times go in the order of their configs' text, as in a search's ranking.
  const core::Config* config = nullptr;
};

// Every offered config that is not known to be wrong, the best first.
std::vector<Entry> overlaid(const Choice& usual, const Timings& timings) {
  const std::string usual_key = key_of(usual.config);
  std::vector<Entry> entries;
  for (const Verdict& verdict : usual.verdicts) {
    for (std::size_t i = 0; i < verdict.candidates.configs.size(); ++i) {
      const core::Config& config = verdict.candidates.configs[i];
      const std::string key = key_of(config);
      const auto stored = timings.find(key);
      if (stored == timings.end()) {
        entries.push_back({key != usual_key, verdict.microseconds.empty() ? 0 : verdict.microseconds[i], {}, &config});
      } else if (const std::optional<double> time = stored->second) {
        entries.push_back({false, *time, key, &config});
      }
    }
  }
  std::ranges::stable_sort(entries, {}, [](const Entry& entry) {
    return std::tie(entry.is_fallback, entry.microseconds, entry.measured_text);
  });
  return entries;
}

Choice best_with(const Timings& timings, const core::Problem& problem, const Device& device,
                 const Constraints& constraints) {
  Choice usual = choose(problem, device, constraints, Verdicts::all);
  for (const Entry& entry : overlaid(usual, timings)) {
    Choice best = choice_of(problem, device, *entry.config, constraints.workspace_limit);
    if (static_cast<std::uint64_t>(best.workspace_bytes) > constraints.workspace_limit) continue;
    best.measured = !entry.measured_text.empty();
    if (!best.measured && !entry.is_fallback) break;
    best.microseconds = entry.microseconds;
    return in_place_of(std::move(usual), std::move(best), "is the fastest that was measured");
  }
  return usual;
}

}  // namespace

Choice recall_or_choose(const core::Problem& problem, const Device& device, const Constraints& constraints,
                        Verdicts wanted) {
  validate(problem);
  if (!constraints.config.empty()) return choose(problem, device, constraints, wanted);
  const Timings timings = StoreEntry(problem, device).read();
  if (!timings.empty()) return best_with(timings, problem, device, constraints);
  Choice own = choose(problem, device, constraints, wanted);
  const auto* gpu = std::get_if<core::Gpu>(&device);
  if (gpu == nullptr) return own;
  return on_shared_kernels(problem, *gpu, constraints, std::move(own));
}

}  // namespace haloconv::plan
