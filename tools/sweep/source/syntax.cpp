#include "sweep/source/syntax.hpp"

#include <algorithm>
#include <cmath>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

double bounded(double number) { return std::isnan(number) ? 0 : std::clamp(number, -0x1p62, 0x1p62); }
std::int64_t whole(double number) { return static_cast<std::int64_t>(bounded(number)); }

bool mentions_real(const Node& node) {
  return is_real(node.type.scalar) ||
         (node.kind != Node::Kind::cast && std::ranges::any_of(node.children, mentions_real));
}

}  // namespace

bool is_comparison(std::uint64_t operation) {
  return operation == "<"_key || operation == ">"_key || operation == "<="_key || operation == ">="_key ||
         operation == "=="_key || operation == "!="_key;
}

double apply(std::uint64_t operation, double a, double b, bool is_real) {
  switch (operation) {
    case "+"_key: return bounded(a + b);
    case "-"_key: return bounded(a - b);
    case "*"_key: return bounded(a * b);
    case "/"_key: return b == 0 ? 0 : bounded(is_real ? a / b : std::trunc(a / b));
    case "%"_key: return whole(b) == 0 ? 0 : static_cast<double>(whole(a) % whole(b));
    case "<<"_key: return bounded(std::ldexp(a, static_cast<int>(whole(b) & 63)));
    case ">>"_key: return static_cast<double>(whole(a) >> (whole(b) & 63));
    case "&"_key: return static_cast<double>(whole(a) & whole(b));
    case "|"_key: return static_cast<double>(whole(a) | whole(b));
    case "^"_key: return static_cast<double>(whole(a) ^ whole(b));
    case "<"_key: return a < b;
    case ">"_key: return a > b;
    case "<="_key: return a <= b;
    case ">="_key: return a >= b;
    case "=="_key: return a == b;
    case "!="_key: return a != b;
    case "&&"_key: return a != 0 && b != 0;
    case "||"_key: return a != 0 || b != 0;
    case "min"_key: return std::min(a, b);
    case "max"_key: return std::max(a, b);
    default: return b;
  }
}

std::optional<double> fold_constant(const Node& node, const Scope& scope) {
  using Kind = Node::Kind;
  if (node.kind == Kind::number) return node.number;
  if (node.kind == Kind::name) {
    const auto found = scope.constants.find(node.text);
    return found == scope.constants.end() ? std::nullopt : std::optional(found->second);
  }
  std::vector<double> values;
  for (const Node& child : node.children) {
    const auto value = fold_constant(child, scope);
    if (!value) return {};
    values.push_back(*value);
  }
  if (node.kind == Kind::binary) return apply(node.key, values[0], values[1], mentions_real(node));
  if (node.kind == Kind::choice) return values[values[0] != 0 ? 1 : 2];
  if (node.kind == Kind::cast) return is_real(node.type.scalar) ? values[0] : std::trunc(values[0]);
  return {};
}

}  // namespace haloconv::sweep
