#include "sweep/run/results.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "sweep/base/journal.hpp"
#include "sweep/run/session.hpp"

namespace haloconv::sweep {
namespace {

constexpr const char* kFormat = "haloconv-sweep-results";

std::string text_or_empty(const Value& value) { return value.is_null() ? "" : value.text(); }

Case case_from(const Value& record) {
  Case measured{record.at("kernel").text(),
                record.at("side").integer(),
                record.at("name").text(),
                record.at("file").text(),
                static_cast<int>(record.at("line").integer()),
                text_or_empty(record["left_out"])};
  if (!record["users_block"].is_null()) measured.users_block = parse_block(record["users_block"].text());
  measured.inputs = record["inputs"];
  measured.features = record["features"];
  for (const Value& finding : record["findings"].items()) measured.findings.push_back(finding.text());
  return measured;
}

Row row_from(const Value& record) {
  Row row{parse_block(record.at("block").text()), {record.at("status").text(), text_or_empty(record["detail"])}};
  for (const Value& time : record["us"].items()) row.outcome.microseconds.push_back(time.real());
  if (row.is_ok() && row.microseconds() <= 0) core::refuse("a row is ok, but has no positive time");
  return row;
}

void check_heading(const Value& heading, Results& results) {
  if (heading.kind() != Value::Kind::object || heading["format"] != kFormat)
    core::refuse("not a results file of `sweep run`");
  if (heading["version"] != 1) core::refuse("version is {}; this release reads version 1", to_json(heading["version"]));
  const std::string& gpu = heading.at("gpu").text();
  if (!results.gpu.empty() && gpu != results.gpu)
    core::refuse("measured on {}, but the other results on {}", gpu, results.gpu);
  results.gpu = gpu;
}

}  // namespace

double Row::microseconds() const { return median_of(outcome.microseconds); }

const Row* Case::row(const Dim& block) const {
  const auto found = std::ranges::find(rows, block, &Row::block);
  return found == rows.end() ? nullptr : &*found;
}

const Row* Case::best() const {
  const Row* best = nullptr;
  for (const Row& row : rows) {
    if (row.is_ok() && (best == nullptr || row.microseconds() < best->microseconds())) best = &row;
  }
  return best;
}

Value heading_record(const std::string& gpu) {
  return Value().set("format", kFormat).set("version", 1).set("gpu", gpu);
}

Value case_record(const Case& measured) {
  Value record;
  record.set("kernel", measured.id).set("side", measured.side).set("name", measured.name);
  record.set("file", measured.file).set("line", measured.line);
  if (!measured.left_out.empty()) return record.set("left_out", measured.left_out);
  if (measured.users_block) record.set("users_block", text_of(*measured.users_block));
  record.set("inputs", measured.inputs).set("features", measured.features);
  return record.set("findings", Value::list({measured.findings.begin(), measured.findings.end()}));
}

Value row_record(const Case& measured, const Row& row) {
  Value record;
  record.set("kernel", measured.id).set("side", measured.side).set("block", text_of(row.block));
  record.set("status", row.outcome.status);
  if (!row.is_ok()) return record.set("detail", row.outcome.detail);
  Value times = Value::list();
  for (const double time : row.outcome.microseconds) times.push(std::max(1.0, std::round(1000 * time)) / 1000);
  return record.set("us", times);
}

Value replacement_record(const std::string& id, std::int64_t side) {
  return Value().set("kernel", id).set("side", side).set("replaced", true);
}

Results read_results(const std::vector<std::string>& paths) {
  Results results;
  for (const std::string& path : paths) {
    read_journal(path, [&](const Value& record, bool is_heading) {
      if (is_heading) return check_heading(record, results);
      const std::pair key(record.at("kernel").text(), record.at("side").integer());
      if (!record["replaced"].is_null()) {
        results.cases.erase(key);
        return;
      }
      if (record["block"].is_null()) {
        const auto [place, is_new] = results.cases.try_emplace(key);
        if (is_new || !place->second.left_out.empty()) place->second = case_from(record);
        return;
      }
      const auto measured = results.cases.find(key);
      if (measured == results.cases.end()) core::refuse("a row comes before the line that describes its kernel");
      Row row = row_from(record);
      if (measured->second.row(row.block) == nullptr) measured->second.rows.push_back(std::move(row));
    });
  }
  return results;
}

std::string to_json_lines(const Results& results) {
  std::string text = to_json(heading_record(results.gpu)) + '\n';
  for (const auto& [key, measured] : results.cases) {
    text += to_json(case_record(measured)) + '\n';
    for (const Row& row : measured.rows) text += to_json(row_record(measured, row)) + '\n';
  }
  return text;
}

}  // namespace haloconv::sweep
