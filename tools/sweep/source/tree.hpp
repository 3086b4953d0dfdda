#pragma once

#include <string>
#include <vector>

#include "sweep/run/session.hpp"
#include "sweep/source/reader.hpp"

namespace haloconv::sweep {

struct TreeOptions {
  std::string root;  // A folder, one file, or a compile_commands.json.
  std::vector<std::string> include_folders;
  std::vector<std::string> definitions;
  Value spec;
  std::string capture;  // A folder that `sweep capture` wrote.
  int arch = 90;
  bool keeps_duplicates = false;
};

// Every kernel under the root, by file and line, with paths relative to it. Compiles nothing.
std::vector<Kernel> find_kernels(const TreeOptions& options, const WorkerOptions& workers);

}  // namespace haloconv::sweep
