#pragma once

#include <string>
#include <vector>

#include "sweep/source/kernel.hpp"

namespace haloconv::sweep {

// One source file, and how it is to be read.
struct Reading {
  // A spec's choice of template arguments. The key is a kernel's name, or "file:name".
  struct Instance {
    std::string key;
    std::vector<std::string> arguments;
    void fields(auto& visit) { visit(key, arguments); }
  };

  std::string path;
  std::string base;  // Files are named relative to this folder.
  std::vector<std::string> include_folders, definitions;
  std::vector<std::string> options;  // For NVRTC.
  int arch = 90;
  std::vector<Instance> instances;
  std::string only;                  // The name of the one kernel that is wanted, if so.
  std::vector<std::string> endless;  // Headers that are devices or pipes. They are read as empty.
  void fields(auto& visit) { visit(path, base, include_folders, definitions, options, arch, instances, only, endless); }
};

struct Contents {
  // A launch of a kernel that another file defines.
  struct Launch {
    std::string name;
    Dim block = kOne;
    void fields(auto& visit) { visit(name, block); }
  };

  std::vector<Kernel> kernels;  // Of the file and of its headers.
  std::vector<Launch> foreign_launches;
  std::vector<std::string> paths;  // Of all the files that were read.
  void fields(auto& visit) { visit(kernels, foreign_launches, paths); }
};

// Uses libclang, so it belongs in a worker: source can crash a compiler or keep it busy for ever.
Contents read_source(const Reading& reading);

}  // namespace haloconv::sweep
