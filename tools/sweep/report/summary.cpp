#include "sweep/report/summary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace haloconv::sweep {
namespace {

constexpr Dim kUsualBlocks[] = {{128, 1, 1}, {256, 1, 1}, {512, 1, 1}, {1024, 1, 1}, {16, 16, 1}, {32, 32, 1}};
constexpr Dim kPapersBaseline = {1024, 1, 1};

const Row* ok_row(const Case& measured, const Dim& block) {
  const Row* row = measured.row(block);
  return row != nullptr && row->is_ok() ? row : nullptr;
}

std::optional<double> gain_over(const Verdict& verdict, const Dim& other) {
  double sum = 0, count = 0;
  for (const Case* measured : verdict.cases) {
    const Row *best = ok_row(*measured, verdict.best), *row = ok_row(*measured, other);
    if (best == nullptr || row == nullptr) continue;
    sum += std::log(row->microseconds() / best->microseconds());
    ++count;
  }
  return count > 0 ? std::optional(std::expm1(sum / count)) : std::nullopt;
}

// The block that is right at the most sizes, and among those the fastest. Gives false if none is right at any.
bool choose_best(Verdict& verdict) {
  std::map<Dim, std::pair<int, double>> merits;
  for (const Case* measured : verdict.cases) {
    for (const Row& row : measured->rows) {
      if (!row.is_ok()) continue;
      ++merits[row.block].first;
      merits[row.block].second -= std::log(row.microseconds() / measured->best()->microseconds());
    }
  }
  if (merits.empty()) return false;
  verdict.best = std::ranges::max_element(merits, {}, [](const auto& merit) { return merit.second; })->first;
  return true;
}

void note_failures(Verdict& verdict) {
  std::map<std::string, std::pair<int, std::string>> failures;
  for (const Case* measured : verdict.cases) {
    for (const Row& row : measured->rows) {
      if (row.is_ok()) continue;
      auto& [count, example] = failures[row.outcome.status];
      if (count++ == 0)
        example = fmt::format("block {} at size {}: {}", text_of(row.block), measured->side, row.outcome.detail);
    }
  }
  for (const auto& [status, failure] : failures) {
    verdict.findings.push_back(
        fmt::format("{} in {} of its launches, such as {}", status, failure.first, failure.second));
  }
}

void judge(Verdict& verdict) {
  const Case& about = verdict.about();
  verdict.findings = about.findings;
  if (!choose_best(verdict)) {
    verdict.status = !about.left_out.empty() ? about.left_out
                     : about.rows.empty()    ? "not measured yet"
                                             : about.rows[0].outcome.status + ": " + about.rows[0].outcome.detail;
    return;
  }
  verdict.status = "ok";
  if (about.users_block) verdict.gain_over_users = gain_over(verdict, *about.users_block);
  for (const Dim& usual : kUsualBlocks) {
    if (const auto gain = gain_over(verdict, usual)) verdict.gains_over_usual.emplace_back(usual, *gain);
  }
  note_failures(verdict);
}

}  // namespace

Summary summarise(const Results& results) {
  Summary summary{results.gpu};
  for (const auto& [key, measured] : results.cases) {
    if (summary.kernels.empty() || summary.kernels.back().about().id != measured.id) summary.kernels.emplace_back();
    summary.kernels.back().cases.push_back(&measured);
    if (const Row* baseline = ok_row(measured, kPapersBaseline);
        baseline && std::ranges::count_if(measured.rows, &Row::is_ok) > 1) {
      summary.gains_over_1024.push_back(baseline->microseconds() / measured.best()->microseconds() - 1);
    }
  }
  std::ranges::for_each(summary.kernels, judge);
  std::ranges::stable_sort(summary.kernels, {},
                           [](const Verdict& verdict) { return std::tie(verdict.about().file, verdict.about().line); });
  return summary;
}

double Summary::mean_gain() const {
  return std::accumulate(gains_over_1024.begin(), gains_over_1024.end(), 0.0) /
         static_cast<double>(gains_over_1024.size());
}

double Summary::share_above_a_fifth() const {
  const auto above = std::ranges::count_if(gains_over_1024, [](double gain) { return gain > 0.2; });
  return static_cast<double>(above) / static_cast<double>(gains_over_1024.size());
}

std::string Summary::statistics_text() const {
  const auto timed = std::ranges::count(kernels, "ok", &Verdict::status);
  std::string text = fmt::format("{} of {} kernels were timed on {}.", timed, kernels.size(), gpu);
  if (gains_over_1024.empty()) return text;
  return fmt::format(
      "{} Over 1024 threads, the best block gains {:.1f}% on average, and more than 20% in {:.1f}% of {} cases.", text,
      100 * mean_gain(), 100 * share_above_a_fifth(), gains_over_1024.size());
}

std::string percent_text(std::optional<double> gain) { return gain ? fmt::format("{:+.1f}%", 100 * *gain) : "-"; }

Value summary_as_json(const Summary& summary) {
  Value kernels = Value::list();
  for (const Verdict& verdict : summary.kernels) {
    const Case& about = verdict.about();
    Value entry =
        Value().set("name", about.name).set("file", about.file).set("line", about.line).set("status", verdict.status);
    if (verdict.status == "ok") {
      Value usual = Value::object(), sizes = Value::list();
      for (const auto& [block, gain] : verdict.gains_over_usual) usual.set(text_of(block), gain);
      for (const Case* measured : verdict.cases) {
        if (const Row* best = measured->best()) {
          sizes.push(Value()
                         .set("side", measured->side)
                         .set("best_block", text_of(best->block))
                         .set("us", best->microseconds()));
        }
      }
      entry.set("best_block", text_of(verdict.best))
          .set("users_block", about.users_block ? Value(text_of(*about.users_block)) : Value());
      entry.set("gain_over_users", verdict.gain_over_users ? Value(*verdict.gain_over_users) : Value());
      entry.set("gain_over", usual).set("sizes", sizes);
    }
    kernels.push(entry.set("findings", Value::list({verdict.findings.begin(), verdict.findings.end()})));
  }
  const bool has_cases = !summary.gains_over_1024.empty();
  Value json = Value().set("gpu", summary.gpu).set("cases", summary.gains_over_1024.size());
  json.set("mean_gain", has_cases ? Value(summary.mean_gain()) : Value());
  json.set("share_above_20_percent", has_cases ? Value(summary.share_above_a_fifth()) : Value());
  return json.set("kernels", std::move(kernels));
}

std::string summary_as_text(const Summary& summary) {
  std::string text;
  for (const Verdict& verdict : summary.kernels) {
    const Case& about = verdict.about();
    text += fmt::format("{}:{} {}: ", about.file, about.line, about.name);
    text += verdict.status == "ok" ? "best block " + text_of(verdict.best) : verdict.status;
    if (about.users_block && verdict.gain_over_users) {
      text += fmt::format(", {} over yours ({})", percent_text(verdict.gain_over_users), text_of(*about.users_block));
    }
    for (const auto& [block, gain] : verdict.gains_over_usual)
      text += fmt::format(", {} over {}", percent_text(gain), text_of(block));
    for (const std::string& finding : verdict.findings) text += "\n    " + finding;
    text += '\n';
  }
  return text + '\n' + summary.statistics_text() + '\n';
}

}  // namespace haloconv::sweep
