#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sweep/source/lexer.hpp"

namespace haloconv::sweep {

struct SourceFile {
  std::string path;
  std::string text;
};

struct Preprocessing {
  int arch = 90;
  std::vector<std::string> definitions;  // NAME or NAME=VALUE.
  std::vector<Tokens> assumed_macros;
  // Gives nothing for a header that is not the user's.
  std::function<std::optional<SourceFile>(const std::string& name, const std::string& includer)> find_header;
};

// A kernel in a branch that the conditions leave out.
struct DormantKernel {
  std::string name;
  int file = 0;
  int line = 0;
  std::string condition;
};

struct Preprocessed {
  Tokens tokens;
  std::vector<std::string> files;  // Indexed by Token::file. The first is the standard names, the second the source.
  std::vector<std::string> foreign_headers;
  std::map<std::string, Tokens> dormant_macros;
  std::vector<DormantKernel> dormant_kernels;
};

Preprocessed preprocess(const SourceFile& source, const Preprocessing& settings);

}  // namespace haloconv::sweep
