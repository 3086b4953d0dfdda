#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sweep/base/dim.hpp"
#include "sweep/run/bench.hpp"

namespace haloconv::sweep {

struct Row {
  Dim block = kOne;
  Outcome outcome;

  bool is_ok() const { return outcome.status == "ok"; }
  double microseconds() const;
};

// One kernel at one problem size.
struct Case {
  std::string id;  // Of the kernel: it changes with its code and its spec.
  std::int64_t side = 0;
  std::string name, file;
  int line = 0;
  std::string left_out;  // Why there are no rows, if so.
  std::optional<Dim> users_block;
  Value inputs, features;
  std::vector<std::string> findings;
  std::vector<Row> rows;  // The first is the reference launch.

  const Row* row(const Dim& block) const;
  // Null if no row is "ok".
  const Row* best() const;
};

struct Results {
  std::string gpu;
  std::map<std::pair<std::string, std::int64_t>, Case> cases;  // By id and side.
};

// The lines of a results file.
Value heading_record(const std::string& gpu);
Value case_record(const Case& measured);
Value row_record(const Case& measured, const Row& row);
// It withdraws the earlier lines of a case.
Value replacement_record(const std::string& id, std::int64_t side);

// Merges the files. Of two rows for the same launch, the first is kept.
Results read_results(const std::vector<std::string>& paths);
std::string to_json_lines(const Results& results);

}  // namespace haloconv::sweep
