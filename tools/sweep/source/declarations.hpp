#pragma once

#include <string>
#include <vector>

#include "sweep/source/text.hpp"

namespace haloconv::sweep {

// A statement at namespace scope.
struct Declaration {
  // Where one statement declares several things, the last of these counts.
  enum class Kind { host, device, using_directive, kernel };

  Kind kind = Kind::host;
  Range range;
  std::vector<Range> holes;             // The members of a class that only the host can call.
  std::vector<std::string> names;       // Code that mentions one of them needs it.
  std::vector<std::string> namespaces;  // As they are opened: "namespace blas".
  std::vector<clang::Cursor> cursors;   // None if the compiler could not read it.
};

struct Outline {
  std::vector<Declaration> declarations;  // In the order of the text.
  std::vector<std::vector<std::string>> namespaces;
};

Outline outline_of(const clang::TranslationUnit& unit, const Text& text);

bool is_function(const clang::Cursor& cursor);
bool is_kernel(const clang::Cursor& cursor);
// "blas::" for what is declared in that namespace.
std::string qualifier_of(const clang::Cursor& cursor);

}  // namespace haloconv::sweep
