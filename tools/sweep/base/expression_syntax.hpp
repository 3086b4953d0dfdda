#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sweep/base/expression.hpp"

namespace haloconv::sweep {

struct Expression::Term {
  enum class Kind { literal, name, unary, binary, comparison, choice, call, index, list, comprehension };
  Kind kind = Kind::literal;
  std::string word;  // The name, operator or function; for a comprehension, its variable.
  Value literal;
  // A comparison alternates operands and operators (as names). A choice holds value, condition, alternative.
  // A comprehension holds element, sequence and perhaps a condition.
  std::vector<Term> terms;
};

Expression::Term parse_expression(std::string_view text);

}  // namespace haloconv::sweep
