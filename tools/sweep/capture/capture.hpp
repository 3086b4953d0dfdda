#pragma once

#include <string>
#include <vector>

#include "sweep/base/value.hpp"

namespace haloconv::sweep {

struct CaptureOptions {
  std::vector<std::string> command;
  std::string folder = "capture";
  std::vector<std::string> only;  // Names of kernels; empty for all.
  int skip = 0;                   // Launches of each kernel before the one that is recorded.
};

// Runs the command with the recorder in it, and gives its exit status as a shell would.
int capture(const CaptureOptions& options);

// The recorder's file for each launch, the largest launch first. To each is added its kernel's `name`, `instance` and
// `template` arguments, and the paths of its buffers become absolute.
std::vector<Value> read_capture(const std::string& folder);

// "blas::scale<float>" from the symbol of a kernel or a variable.
std::string source_name_of(const std::string& symbol);

}  // namespace haloconv::sweep
