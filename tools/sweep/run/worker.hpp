#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "sweep/run/bench.hpp"

namespace haloconv::sweep {

enum class Request { read, compile, open, prepare, load, attempt };

struct Compilation {
  std::string source;
  std::vector<std::string> options;
  std::vector<std::string> names;
  int arch = 0, driver_version = 0;
  std::string header_folder;  // If it is not empty, NVRTC may keep precompiled headers there.
  void fields(auto& visit) { visit(source, options, names, arch, driver_version, header_folder); }
};

Binary compile_with_nvrtc(const Compilation& compilation);

// The body of a worker process.
[[noreturn]] void serve(const std::function<Binary(const Compilation&)>& compile,
                        const std::function<std::unique_ptr<Device>(int ordinal)>& open);

}  // namespace haloconv::sweep
