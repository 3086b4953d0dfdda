#pragma once

#include <string>
#include <vector>

#include "sweep/source/kernel.hpp"

namespace haloconv::sweep {

struct TreeOptions {
  std::string root;  // A folder or one file.
  std::vector<std::string> include_folders;
  std::vector<std::string> definitions;
  Value spec;
  int arch = 90;
  int jobs = 1;
  bool keeps_duplicates = false;
};

// Checks its version and its keys.
Value read_spec(const std::string& path);

// Every kernel under the root, by file and line, with paths relative to it. Compiles nothing.
std::vector<Kernel> find_kernels(const TreeOptions& options);

}  // namespace haloconv::sweep
