
#include <algorithm>
#include <map>

#include "cli/cases.hpp"
#include "core/text.hpp"
#include "plan/devices.hpp"
#include "platform/system.hpp"
#include "tuning/finder.hpp"

namespace haloconv::cli {
namespace {

using core::Index;

// One line on a terminal's stderr, which is gone again before anything else is printed.
class ProgressBar {
 public:
  ProgressBar(std::size_t pass, std::size_t passes) : pass_(pass), passes_(passes) {}
  ~ProgressBar() {
    if (enabled_) std::fputs("\r\x1b[K", stderr);
  }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(std::size_t done, std::size_t total) const {
    constexpr std::size_t kWidth = 30;
    if (!enabled_) return;
    const std::string bar(kWidth * (pass_ * total + done) / (passes_ * total), '#');
    fmt::print(stderr, "\r[{:<{}}] pass {} of {}, candidate {} of {}\x1b[K", bar, kWidth, pass_ + 1, passes_, done + 1,
               total);
  }

 private:
  bool enabled_ = platform::is_terminal(stderr);
  std::size_t pass_, passes_;
};

Record record_of(const tuning::Findings& findings) {
  std::vector<Record> ranking, excluded;
  ranking.reserve(findings.ranking.size());
  excluded.reserve(findings.exclusions.size());
  for (const tuning::Timed& timed : findings.ranking) {
    ranking.push_back({{"family", timed.config.family},
                       {"config", to_text(timed.config)},
                       {"us", timed.microseconds},
                       {"workspace_bytes", timed.workspace_bytes},
                       {"tensor_cores", timed.tensor_cores},
                       {"expected_rank", static_cast<Index>(timed.expected_place + 1)},
                       {"from_store", timed.from_store}});
  }
  for (const tuning::Exclusion& exclusion : findings.exclusions) {
    excluded.push_back({{"family", exclusion.family},
                        {"config", exclusion.config.empty() ? Value() : Value(exclusion.config)},
                        {"reason", exclusion.reason}});
  }
  return {{"ranking", ranking}, {"excluded", excluded}};
}

void print(const Case& each, const tuning::Findings& findings) {
  fmt::print("\n{}{}\n", each.name.empty() ? "" : each.label() + ": ", to_text(each.problem));
  if (findings.ranking.empty() && findings.exclusions.empty()) return fmt::print("  the output is empty\n");
  fmt::print("  {:>4} {:>11} {:>10}  kernel\n", "rank", "time (us)", "workspace");
  int rank = 0;
  for (const tuning::Timed& timed : findings.ranking) {
    fmt::print("  {:>4} {:>11.1f} {:>10}  {}{}{}\n", ++rank, timed.microseconds,
               core::readable_bytes(timed.workspace_bytes), to_text(timed.config),
               timed.expected_place == 0 ? " (default)" : "", timed.from_store ? " (stored)" : "");
  }
  // A spent budget can exclude dozens for one reason.
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> alike;
  for (const tuning::Exclusion& one : findings.exclusions) alike[{one.family, one.reason}].push_back(one.config);
  for (const auto& [key, configs] : alike) {
    const std::string subject = configs.size() > 1   ? fmt::format("{} candidates of {}", configs.size(), key.first)
                                : configs[0].empty() ? key.first
                                                     : configs[0];
    fmt::print("  not {}: {}\n", subject, key.second);
  }
}

}  // namespace

int run(const FindOptions& options) {
  const std::vector<Case> cases = read_cases(options);
  const int device = device_of(options);
  const std::string description = describe(plan::describe_device(device, options.threads));
  if (!options.json) fmt::print("Timing on {}.\n", description);
  JsonList json(options.json);
  bool any_wrong = false;
  const auto search = [&](const Case& each) {
    const ProgressBar bar(&each - cases.data(), cases.size());
    return tuning::find(each.problem, {device, options.threads, each.constraints},
                        {.most_candidates = options.top,
                         .seconds = options.seconds,
                         .again = options.again,
                         .on_progress = [&](std::size_t done, std::size_t total) { bar.show(done, total); }});
  };
  const ExitStatus status = for_each_case(cases, json, [&](const Case& each) {
    const tuning::Findings findings = search(each);
    any_wrong |= findings.any_wrong;
    if (!options.json) return print(each, findings);
    Record record = each.record();
    record.push_back({"device", description});
    append(record, record_of(findings));
    json.add(record);
  });
  return worse(status, any_wrong ? kFailed : kDone);
}

}  // namespace haloconv::cli
