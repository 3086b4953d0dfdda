#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sweep/base/dim.hpp"
#include "sweep/source/declarations.hpp"
#include "sweep/source/preprocessor.hpp"

namespace haloconv::sweep {

inline constexpr const char* kOk = "ok";

struct TemplateArgument {
  std::string parameter;
  std::string text;
  bool is_type = false;
};

// A kernel, cut out of its file with all that it needs. A file that cannot be read is one with no name.
struct Kernel {
  std::string name;
  std::string file;
  int line = 0;
  std::string status = kOk;  // Or why it is left out.
  std::vector<std::string> notes;
  Value spec;

  std::string source;      // Compiles alone.
  std::string expression;  // Names it in `source`, as in "blas::scale<float>".
  std::vector<Declaration> declarations;
  std::size_t own_declaration = 0;
  std::vector<TemplateArgument> template_arguments;
  std::optional<Dim> users_block;
  std::uint64_t fingerprint = 0;  // The same for kernels that differ only in layout and in their own names.
};

// Gives the part of a spec file that is about one kernel, or null.
using SpecFinder = std::function<Value(const std::string& file, const std::string& name)>;

// Every kernel that is defined in the file or in its headers.
std::vector<Kernel> extract_kernels(const SourceFile& source, Preprocessing settings, const SpecFinder& find_spec = {});

}  // namespace haloconv::sweep
