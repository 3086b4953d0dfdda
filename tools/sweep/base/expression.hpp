#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/error.hpp"
#include "sweep/base/value.hpp"

namespace haloconv::sweep {

// A mistake in the user's spec or job, and so never a finding about a kernel.
struct BadExpression : core::Error {
  explicit BadExpression(const std::string& message) : Error(core::Failure::invalid_argument, message) {}
};

// The arithmetic part of Python's expressions, with lists and comprehensions. It can reach nothing but the names
// that it is given, and its time and memory are bounded.
class Expression {
 public:
  explicit Expression(std::string_view text);

  // `names` is an object. Where min or max is given one bare name, it is looked up in `ranges` first.
  Value evaluate(const Value& names, const Value& ranges = {}) const;
  bool holds(const Value& names, const Value& ranges = {}) const;

  struct Term;

 private:
  std::string text_;
  std::shared_ptr<const Term> root_;
};

// Text is evaluated as an expression; any other value stands for itself.
Value evaluated(const Value& value, const Value& names, const Value& ranges = {});

}  // namespace haloconv::sweep
