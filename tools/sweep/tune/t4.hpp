#pragma once

#include <string>
#include <vector>

#include "sweep/run/bench.hpp"

namespace haloconv::sweep {

// One result of a T4 file. Times are in milliseconds.
struct Trial {
  Value configuration;
  std::string invalidity = "correct";
  std::string detail;
  double time = 0;
  std::vector<double> runtimes;
  double compile_time = 0;

  bool is_correct() const { return invalidity == "correct"; }
};

Trial trial_of(Value configuration, const Outcome& outcome);

Value t4_record(const Trial& trial);
Trial trial_from_t4(const Value& record, double unit = 1);

std::string to_t4(const std::vector<Trial>& trials, const std::string& gpu);
// Also reads the cache files of Kernel Tuner.
std::vector<Trial> read_t4(const std::string& path);

}  // namespace haloconv::sweep
