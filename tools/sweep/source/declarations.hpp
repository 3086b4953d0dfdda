#pragma once

#include <string>
#include <vector>

#include "sweep/source/lexer.hpp"

namespace haloconv::sweep {

// One declaration at namespace scope.
struct Declaration {
  enum class Kind { kernel, device_function, host_function, type, device_variable, constant, host_variable, directive };

  Kind kind = Kind::host_variable;
  std::vector<std::string> names;  // A mention of any of them needs it.
  std::vector<std::string> namespaces;
  Tokens tokens;
  std::size_t after_template = 0;  // Where it starts, past any `template <...>`.
  std::size_t parameters = 0;      // For a function, the index of its opening bracket.
  bool has_body = false;
};

std::vector<Declaration> split_into_declarations(TokenSpan tokens);

}  // namespace haloconv::sweep
