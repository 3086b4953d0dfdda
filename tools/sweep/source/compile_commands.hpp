#pragma once

#include <map>
#include <string>
#include <vector>

namespace haloconv::sweep {

struct CompileFlags {
  std::vector<std::string> include_folders, definitions;
  std::vector<std::string> options;  // Those that change what NVRTC makes.
};

// From a JSON compilation database, by the canonical path of each source.
std::map<std::string, CompileFlags> read_compile_commands(const std::string& path);

}  // namespace haloconv::sweep
