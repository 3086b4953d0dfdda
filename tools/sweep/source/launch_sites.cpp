#include "sweep/source/launch_sites.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "sweep/base/hash.hpp"
#include "sweep/source/declarations.hpp"

namespace haloconv::sweep {
namespace {

using clang::Cursor;
using clang::Kind;
// A number is the x of a dim3. What is not known is NaN.
using Triple = std::array<double, 3>;
using Variables = std::map<const void*, Triple>;

constexpr Triple kUnknown = {NAN, NAN, NAN};
constexpr int kDeepestCall = 8, kDeepestExpression = 40, kMostVisits = 2'000'000;

const void* key_of(const Cursor& declaration) { return declaration.data[0]; }
bool is_real(const Cursor& cursor) {
  const clang::TypeKind kind = cursor.type().kind;
  return kind == clang::TypeKind::single_precision || kind == clang::TypeKind::double_precision;
}

// libclang 14 does not tell which operator an expression has.
std::string operator_between(const Cursor& left, const Cursor& right) {
  std::string text(left.text_up_to(right));
  std::erase_if(text, [](char c) { return c <= ' '; });
  return text;
}

// Without parentheses and implicit conversions. An expression with an error is longer than its one operand.
Cursor bare(const Cursor& cursor) {
  if (cursor.kind != Kind::parentheses && cursor.kind != Kind::unexposed_expression) return cursor;
  const std::vector<Cursor> inner = cursor.children();
  const bool wraps = inner.size() == 1 && (cursor.kind == Kind::parentheses || cursor.has_extent_of(inner[0]));
  return wraps ? bare(inner[0]) : cursor;
}

double apply(std::string_view operation, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  switch (hash_of(operation)) {
    case "+"_key: return a + b;
    case "-"_key: return a - b;
    case "*"_key: return a * b;
    case "/"_key: return b != 0 ? a / b : NAN;
    case "%"_key: return std::fmod(a, b);
    case "<<"_key: return a * std::exp2(b);
    case ">>"_key: return a / std::exp2(b);
    case "=="_key: return a == b;
    case "<"_key: return a < b;
    case ">"_key: return a > b;
    case "<="_key: return a <= b;
    case ">="_key: return a >= b;
    case "min"_key: return std::min(a, b);
    case "max"_key: return std::max(a, b);
    default: return NAN;
  }
}

void set_block(Usage& usage, const Triple& sizes) {
  std::ranges::transform(sizes, usage.known_sides.begin(),
                         [](double size) { return size >= 1 && size <= kMostThreadsInBlock ? std::llround(size) : 0; });
  if (is_legal_block(usage.known_sides)) usage.block = usage.known_sides;
}

class Walker {
 public:
  void walk_function(const Cursor& function, Variables parameters) {
    std::string call = fmt::format("{}", key_of(function));
    for (const auto& [key, value] : parameters) call += fmt::format(" {} {} {}", value[0], value[1], value[2]);
    if (depth_ == kDeepestCall || !calls_.insert(call).second) return;
    ++depth_;
    variables_.swap(parameters);
    for (const Cursor& child : function.children()) {
      if (child.kind != Kind::parameter) walk(child);
    }
    variables_.swap(parameters);
    --depth_;
  }

  std::vector<Usage> usages;

 private:
  Triple value_of(const Cursor& whole, int depth = 0) const {
    if (const auto constant = whole.is_expression() ? whole.value() : std::nullopt) return {*constant, 1, 1};
    if (depth == kDeepestExpression || ++visits_ > kMostVisits) return kUnknown;
    const Cursor cursor = bare(whole);
    const std::vector<Cursor> parts = cursor.kind == Kind::call ? cursor.arguments() : cursor.children();
    const auto part = [&](std::size_t at) { return at < parts.size() ? value_of(parts[at], depth + 1) : kUnknown; };
    const auto number = [&](double value) { return Triple{is_real(cursor) ? value : std::trunc(value), 1, 1}; };
    switch (cursor.kind) {
      case Kind::name: {
        const Cursor variable = cursor.referenced();
        if (const auto known = variables_.find(key_of(variable)); known != variables_.end()) return known->second;
        return initial_value_of(variable, depth + 1);
      }
      case Kind::member: {
        const std::size_t axis = axis_of(cursor);
        return axis < 3 ? number(part(0)[axis]) : kUnknown;
      }
      case Kind::c_style_cast:
      case Kind::static_cast_expression:
      case Kind::functional_cast: return is_dim3(cursor) ? part(parts.size() - 1) : number(part(parts.size() - 1)[0]);
      case Kind::binary_operator:
        return parts.size() == 2 ? number(apply(operator_between(parts[0], parts[1]), part(0)[0], part(1)[0]))
                                 : kUnknown;
      case Kind::conditional: return std::isnan(part(0)[0]) ? kUnknown : part(part(0)[0] != 0 ? 1 : 2);
      case Kind::call:
        if (cursor.name() != "dim3") return number(apply(cursor.name(), part(0)[0], part(1)[0]));
        return parts.size() == 3 ? Triple{part(0)[0], part(1)[0], part(2)[0]} : part(0);
      default: return kUnknown;
    }
  }

  Triple initial_value_of(const Cursor& variable, int depth) const {
    const bool is_number = variable.type().kind <= clang::TypeKind::double_precision;
    if (variable.kind != Kind::variable || !(is_number || is_dim3(variable))) return kUnknown;
    const std::vector<Cursor> parts = variable.children();
    return parts.empty() ? kUnknown : value_of(parts.back(), depth);
  }

  static bool is_dim3(const Cursor& cursor) { return cursor.type().declaration().name() == "dim3"; }

  static std::size_t axis_of(const Cursor& member) {
    const std::vector<Cursor> owner = member.children();
    return owner.size() == 1 && is_dim3(owner[0]) ? std::string_view("xyz").find(member.name()) : 3;
  }

  void assign(const Cursor& target, const Triple& value) {
    if (target.kind == Kind::name) variables_[key_of(target.referenced())] = value;
    if (const std::size_t axis = target.kind == Kind::member ? axis_of(target) : 3; axis < 3) {
      const Cursor owner = target.children()[0];
      Triple sizes = value_of(owner);
      sizes[axis] = value[0];
      assign(owner, sizes);
    }
  }

  // A branch may not be taken, so what was known before it is also a value that the program can have after it. Of a
  // variable that a loop changes, or that only the branch sets, nothing is known.
  template <class Walk>
  void walk_branch(bool is_loop, const Walk& walk_it) {
    const Variables before = variables_;
    walk_it();
    for (auto variable = variables_.begin(); variable != variables_.end();) {
      const auto old = before.find(variable->first);
      if (old == before.end() && !is_loop) {
        variable = variables_.erase(variable);
        continue;
      }
      const bool is_changed = old == before.end() || old->second != variable->second;
      const bool was_a_placeholder = old != before.end() && old->second[0] <= 1;
      if (is_changed) variable->second = is_loop || was_a_placeholder ? kUnknown : old->second;
      ++variable;
    }
  }

  void walk_if(const std::vector<Cursor>& parts) {
    const std::vector<Cursor> sides = bare(parts[0]).children();
    const bool is_test = sides.size() == 2 && operator_between(sides[0], sides[1]) == "==";
    const double condition = value_of(parts[0])[0];
    walk(parts[0]);
    for (std::size_t at = 1; at < parts.size(); ++at) {
      if (!std::isnan(condition) && parts.size() <= 3 && (condition != 0) != (at == 1)) continue;
      if (!std::isnan(condition)) return walk(parts[at]);
      walk_branch(false, [&] {
        if (is_test && at == 1 && sides[1].value()) assign(bare(sides[0]), value_of(sides[1]));
        walk(parts[at]);
      });
    }
  }

  void walk_call(const Cursor& call, const std::vector<Cursor>& parts) {
    const std::vector<Cursor> arguments = call.arguments();
    const Cursor callee = call.referenced();
    const std::string name = call.name();
    if (name == kProbe && arguments.size() == 3) return probe(arguments);
    if (name == "operator=" && arguments.size() == 2) return assign(arguments[0], value_of(arguments[1]));
    if (callee.kind == Kind::function && is_kernel(callee) && parts.size() > 1) {
      const std::vector<Cursor> configuration = bare(parts[1]).arguments();
      Usage& usage = add_usage(callee);
      usage.launch = call.begin();
      if (configuration.size() > 1) set_block(usage, value_of(configuration[1]));
      for (const Cursor& argument : arguments) usage.arguments.push_back(known(value_of(argument)));
      return;
    }
    std::ranges::for_each(parts, [&](const Cursor& part) { walk(part); });
    const Cursor function = callee.definition();
    if (is_function(function) && name != "dim3") {
      const std::vector<Cursor> parameters = function.arguments();
      Variables given;
      for (std::size_t at = 0; at < parameters.size() && parameters.size() == arguments.size(); ++at) {
        if (const Triple value = value_of(arguments[at]); known(value)) given[key_of(parameters[at])] = value;
      }
      walk_function(function, std::move(given));
    }
    if (call.type().kind == clang::TypeKind::dependent) return;
    // With no conversion around it, an argument is passed by reference.
    for (const Cursor& argument : arguments) {
      if (!argument.type().is_const()) assign(argument, kUnknown);
    }
  }

  static std::optional<double> known(const Triple& value) {
    return std::isfinite(value[0]) ? std::optional(value[0]) : std::nullopt;
  }

  void probe(const std::vector<Cursor>& arguments) {
    const double number = arguments[0].value().value_or(-1), slot = arguments[1].value().value_or(-1);
    if (usages.empty() || usages.back().probe != number || !is_probing_)
      usages.push_back({.probe = static_cast<int>(number)});
    is_probing_ = slot >= 0 && slot < 100;
    Usage& usage = usages.back();
    if (is_probing_) {
      usage.arguments.resize(static_cast<std::size_t>(slot));
      usage.arguments.push_back(known(value_of(arguments[2])));
    } else {
      set_block(usage, value_of(arguments[2]));
    }
  }

  Usage& add_usage(const Cursor& kernel) {
    const std::optional<Cursor> primary = kernel.primary_template();
    const Cursor own = kernel.definition();
    const clang::Position definition = (!own.is_declaration() && primary ? primary->definition() : own).position();
    return usages.emplace_back(Usage{kernel.name(), definition, primary ? template_arguments_of(kernel) : ""});
  }

  void walk(const Cursor& cursor) {
    if (++visits_ > kMostVisits) return;
    const std::vector<Cursor> parts = cursor.children();
    const auto walk_parts = [&] { std::ranges::for_each(parts, [&](const Cursor& part) { walk(part); }); };
    if (cursor.kind == Kind::name && cursor.referenced().kind == Kind::function && is_kernel(cursor.referenced())) {
      add_usage(cursor.referenced());
    }
    if (parts.empty()) return;
    switch (cursor.kind) {
      case Kind::call: return walk_call(cursor, parts);
      case Kind::if_statement: return walk_if(parts);
      case Kind::for_statement:
      case Kind::while_statement:
      case Kind::do_statement: return walk_branch(true, walk_parts);
      case Kind::switch_statement:
        subjects_.push_back(bare(parts[0]));
        walk_branch(false, walk_parts);
        return subjects_.pop_back();
      case Kind::case_statement:
      case Kind::default_statement:
        if (!subjects_.empty()) assign(subjects_.back(), parts.size() > 1 ? value_of(parts[0]) : kUnknown);
        return walk_parts();
      default: walk_parts();
    }
    if (cursor.kind == Kind::variable) {
      // One that is not known yet is worked out where it is used, since a case label may tell more.
      const Triple value = initial_value_of(cursor, 0);
      if (!std::isnan(value[0] + value[1] + value[2])) variables_[key_of(cursor)] = value;
    } else if (cursor.kind == Kind::unary_operator) {
      assign(parts[0], kUnknown);
    } else if (parts.size() == 2 &&
               (cursor.kind == Kind::binary_operator || cursor.kind == Kind::compound_assignment)) {
      const std::string operation = operator_between(parts[0], parts[1]);
      if (operation == "=") assign(parts[0], value_of(parts[1]));
      if (cursor.kind == Kind::compound_assignment || operation.empty()) assign(parts[0], kUnknown);
    }
  }

  Variables variables_;
  std::vector<Cursor> subjects_;  // Of the switches around this place.
  std::set<std::string> calls_;
  int depth_ = 0;
  mutable int visits_ = 0;
  bool is_probing_ = false;
};

}  // namespace

std::vector<Usage> find_usages(const std::vector<Cursor>& host_functions) {
  Walker walker;
  for (const Cursor& function : host_functions) walker.walk_function(function, {});
  return std::move(walker.usages);
}

std::string template_arguments_of(const Cursor& function) {
  const std::string printed = function.printed(), name = function.name() + '<';
  const std::size_t start = printed.find(name);
  if (start == std::string::npos || printed.find(" at ") != std::string::npos) return "";
  std::string arguments;
  std::vector<bool> is_pack;  // For each open bracket. A pack is printed in brackets of its own.
  for (const char c : printed.substr(start + name.size() - 1)) {
    if (c == '<') is_pack.push_back(arguments.ends_with('<') || arguments.ends_with(", "));
    if (c == '>' && is_pack.back() && arguments.ends_with(", ")) arguments.resize(arguments.size() - 2);
    if ((c != '<' && c != '>') || !is_pack.back()) arguments += c;
    if (c == '>') is_pack.pop_back();
    if (is_pack.empty()) break;
  }
  return arguments;
}

}  // namespace haloconv::sweep
