#pragma once

#include <string>
#include <vector>

namespace haloconv::emulator {

struct ProcessResult {
  bool succeeded = false;
  std::string output;  // Both streams.
};

// Runs a program from PATH, with no shell between.
ProcessResult run_process(const std::vector<std::string>& command);

}  // namespace haloconv::emulator
