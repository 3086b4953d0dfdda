#include "sweep/tune/t4.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "sweep/base/files.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/run/session.hpp"

namespace haloconv::sweep {
namespace {

double milliseconds_in(const Value& unit) {
  if (unit.is_null()) return 1;
  std::string name = unit.text();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (is_one_of(name, "milliseconds miliseconds ms")) return 1;
  if (is_one_of(name, "microseconds us")) return 1e-3;
  if (is_one_of(name, "nanoseconds ns")) return 1e-6;
  if (is_one_of(name, "seconds s")) return 1e3;
  core::refuse("timeunit is \"{}\"; it must be seconds, milliseconds, microseconds or nanoseconds", unit.text());
}

// Kernel Tuner adds each result with a comma after it, and closes the file only when it has finished.
std::string closed(std::string text) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  if (text.ends_with(',')) text.replace(text.size() - 1, 1, "}}");
  return text;
}

// A failure is the name of its class, in place of the time or under "__error__".
Trial trial_from_cache(const Value& entry, const Value& parameters) {
  Trial trial{Value::object()};
  for (const Value& name : parameters.items()) trial.configuration.set(name.text(), entry.at(name.text()));
  if (entry["compile_time"].is_number()) trial.compile_time = entry["compile_time"].real();
  for (const Value& member : entry.members()) {
    if (member == "InvalidConfig") trial.invalidity = "constraints";
    if (member == "CompilationFailedConfig") trial.invalidity = "compile";
    if (member == "RuntimeFailedConfig" || member == "ErrorConfig") trial.invalidity = "runtime";
  }
  if (!trial.is_correct()) return trial;
  for (const Value& time : entry["times"].items()) trial.runtimes.push_back(time.real());
  trial.time = entry.at("time").real();
  // Older releases mark a failure with the time 1e20.
  if (trial.time <= 0 || trial.time >= 1e20) trial.invalidity = "runtime";
  return trial;
}

}  // namespace

Trial trial_of(Value configuration, const Outcome& outcome) {
  Trial trial{std::move(configuration), "runtime", outcome.detail, median_of(outcome.microseconds) / 1000};
  if (outcome.status == "ok") trial.invalidity = "correct";
  if (outcome.status == "skipped") trial.invalidity = "constraints";
  if (is_one_of(outcome.status, "compile timeout")) trial.invalidity = outcome.status;
  if (is_one_of(outcome.status, "mismatch out_of_bounds unstable no_output")) trial.invalidity = "correctness";
  for (const double time : outcome.microseconds) trial.runtimes.push_back(time / 1000);
  return trial;
}

Value t4_record(const Trial& trial) {
  Value times, time, record;
  times.set("compilation_time", trial.compile_time);
  times.set("runtimes", Value::list({trial.runtimes.begin(), trial.runtimes.end()}));
  const std::string& failure = trial.detail.empty() ? trial.invalidity : trial.detail;
  time.set("name", "time").set("value", trial.is_correct() ? Value(trial.time) : Value(failure)).set("unit", "ms");
  record.set("configuration", trial.configuration).set("times", times).set("invalidity", trial.invalidity);
  record.set("correctness", trial.is_correct() ? 1 : 0).set("measurements", Value::list({time}));
  return record.set("objectives", Value::list({"time"}));
}

Trial trial_from_t4(const Value& record, double unit) {
  Trial trial{record.at("configuration"), record.at("invalidity").text()};
  const Value& times = record["times"];
  for (const char* key : {"compilation", "compilation_time"}) {
    if (times[key].is_number()) trial.compile_time = unit * times[key].real();
  }
  for (const Value& time : times["runtimes"].items()) trial.runtimes.push_back(unit * time.real());
  trial.time = median_of(trial.runtimes);
  for (const Value& measurement : record["measurements"].items()) {
    if (measurement["name"] != "time") continue;
    const Value& value = measurement["value"];
    if (value.is_number()) trial.time = unit * value.real();
    if (value.is_text()) trial.detail = value.text();
  }
  if (trial.is_correct() && trial.time <= 0) trial.invalidity = "runtime";
  return trial;
}

std::string to_t4(const std::vector<Trial>& trials, const std::string& gpu) {
  Value metadata = Value().set("timeunit", "milliseconds");
  if (!gpu.empty()) metadata.set("device", gpu);
  std::string text = fmt::format(R"({{"schema_version":"1.0.0","metadata":{},"results":[)", to_json(metadata));
  for (const Trial& trial : trials) text += (&trial == trials.data() ? "\n" : ",\n") + to_json(t4_record(trial));
  return text + "\n]}\n";
}

std::vector<Trial> read_t4(const std::string& path) {
  const std::string text = read_file(path);
  return within(path, [&] {
    const Value t4 = parse_json(closed(text));
    std::vector<Trial> trials;
    for (const Value& entry : t4["cache"].members()) {
      trials.push_back(within(entry.key(), [&] { return trial_from_cache(entry, t4.at("tune_params_keys")); }));
    }
    if (!t4["cache"].is_null()) return trials;
    const double unit = milliseconds_in(t4["metadata"]["timeunit"]);
    for (const Value& record : t4.at("results").items()) {
      trials.push_back(
          within(fmt::format("result {}", trials.size() + 1), [&] { return trial_from_t4(record, unit); }));
    }
    return trials;
  });
}

}  // namespace haloconv::sweep
