#include "checking/check.hpp"

#include "cli/cases.hpp"
#include "plan/devices.hpp"
#include "plan/log.hpp"

namespace haloconv::cli {
namespace {

bool can_serve(const Case& each, const plan::Device& device) {
  try {
    plan::choose(each.problem, device, each.constraints);
    return true;
  } catch (const core::Error& error) {
    return error.failure() != core::Failure::invalid_argument;  // Any other failure is worth a report.
  }
}

std::vector<Case> for_every_family(const std::vector<Case>& cases, const plan::Device& device) {
  std::vector<Case> result;
  for (const Case& each : cases) {
    const std::vector<plan::Verdict> verdicts = plan::choose(each.problem, device, each.constraints).verdicts;
    if (verdicts.empty()) result.push_back(each);
    for (const plan::Verdict& verdict : verdicts) {
      Case forced = each;
      forced.constraints.config = verdict.family;
      if (can_serve(forced, device)) result.push_back(std::move(forced));
    }
  }
  return result;
}

constexpr std::string_view kRow = "{:<6} {:<4} {:<16} {:>21} {:>8} {:>9}  {}\n";

void print(const Case& each, const plan::Plan& plan, const CheckOptions& options, const checking::Report& report) {
  const std::string compared = report.compared == report.elements
                                   ? fmt::format("all {}", report.elements)
                                   : fmt::format("{} of {}", report.compared, report.elements);
  fmt::print(kRow, report.passed() ? "ok" : "FAILED", letter(each.problem.pass), plan.choice().config.family, compared,
             fmt::format("{:.1e}", report.relative_error),
             options.exact ? "exact" : fmt::format("{:.0f}%", 100 * report.tolerance_used), each.label());
  if (report.passed()) return;
  std::string again = plan::replay_command(each.problem, plan.device(), plan.choice());
  again.insert(again.find("  #"), fmt::format(" --seed {}{}", options.seed, options.exact ? " --exact" : ""));
  fmt::print("       {}\n       {}\n", report.failure, again);
}

Record record_of(const Case& each, const plan::Plan& plan, const checking::Report& report) {
  Record record = each.record();
  append(record, cli::record_of(plan.choice()));
  append(record, {{"device", plan::device_text(plan.device())},
                  {"passed", report.passed()},
                  {"elements", report.elements},
                  {"compared", report.compared},
                  {"relative_error", report.relative_error},
                  {"tolerance_used", report.tolerance_used},
                  {"failure", report.passed() ? Value() : Value(report.failure)}});
  return record;
}

}  // namespace

int run(const CheckOptions& options) {
  std::vector<Case> cases = read_cases(options);
  const int device = device_of(options);
  const plan::Device description = plan::describe_device(device, options.threads);
  if (options.each_family) cases = for_every_family(cases, description);
  checking::Checker checker(
      {options.exact ? checking::Values::exact : checking::Values::real, options.seed, options.samples});

  if (!options.json) {
    fmt::print("Checking on {}.\n", describe(description));
    fmt::print(kRow, "result", "pass", "family", "elements compared", "error", "tolerance", "layer");
  }
  JsonList json(options.json);
  core::Index passed = 0, failed = 0;
  const ExitStatus status =
      for_each_plan(cases, device, options.threads, json, [&](const Case& each, const plan::Plan& plan) {
        const checking::Report report = checker.check(plan);
        ++(report.passed() ? passed : failed);
        json.add(record_of(each, plan, report));
        if (!options.json) print(each, plan, options, report);
      });
  if (!options.json) {
    const core::Index not_run = std::ssize(cases) - passed - failed;
    fmt::print("{} passed, {} failed{}.\n", passed, failed, not_run > 0 ? fmt::format(", {} not run", not_run) : "");
  }
  return failed > 0 ? kFailed : status;
}

}  // namespace haloconv::cli
