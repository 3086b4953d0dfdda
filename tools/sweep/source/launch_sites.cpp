#include "sweep/source/launch_sites.hpp"

#include <algorithm>

#include "sweep/base/hash.hpp"
#include "sweep/source/parser.hpp"

namespace haloconv::sweep {
namespace {

// Follows the variables of a launch back to their last assignment in the same function, or at namespace scope.
class Resolver {
 public:
  Resolver(TokenSpan before, const std::vector<Declaration>& declarations) : before_(before), all_(declarations) {}

  std::optional<Dim> block(TokenSpan expression) {
    if (expression.size() == 1 && expression[0].is_word() && fuel_-- > 0) return block(value_of(expression[0].text));
    if (!expression.empty() && expression[0] == "dim3") expression = expression.subspan(1);
    if (expression.size() > 2 && is_one_of(expression[0].text, "( {") &&
        closer_of(expression, 0) + 1 == expression.size()) {
      expression = expression.subspan(1, expression.size() - 2);
    }
    const std::vector<TokenSpan> parts = split_at_commas(expression);
    if (parts.empty() || parts.size() > 3) return {};
    Dim block = kOne;
    for (std::size_t axis = 0; axis < parts.size(); ++axis) {
      block[axis] = static_cast<std::int64_t>(number(parts[axis]).value_or(0));
    }
    return is_legal_block(block) ? std::optional(block) : std::nullopt;
  }

  std::string template_argument(TokenSpan argument) {
    Scope scope;
    if (Parser(argument, scope).type_name()) return spell(argument);
    if (const auto value = number(argument)) return std::to_string(static_cast<std::int64_t>(*value));
    const bool is_declared = argument.size() == 1 && std::ranges::any_of(all_, [&](const Declaration& declaration) {
                               return declaration.kind == Declaration::Kind::type &&
                                      std::ranges::count(declaration.names, argument[0].text) > 0;
                             });
    return is_declared ? argument[0].text : "";
  }

 private:
  std::optional<double> number(TokenSpan expression) {
    Scope scope;
    for (const Token& token : expression) {
      if (!token.is_word() || fuel_-- <= 0) continue;
      if (const auto value = number(value_of(token.text))) scope.constants[token.text] = *value;
    }
    return Parser(expression, scope).constant();
  }

  TokenSpan value_of(const std::string& name) const {
    if (const auto local = last_value(before_, name)) return *local;
    for (const Declaration& declaration : all_) {
      if (declaration.has_body || std::ranges::count(declaration.names, name) == 0) continue;
      return last_value(declaration.tokens, name).value_or(TokenSpan());
    }
    return {};
  }

  static std::optional<TokenSpan> last_value(TokenSpan tokens, const std::string& name) {
    for (std::size_t next = tokens.size(); next-- > 1;) {
      if (tokens[next - 1] != name) continue;
      const TokenSpan rest = tokens.subspan(next);
      const bool is_set_by_parts = rest.size() > 2 && rest[0] == "." && rest[2] == "=";
      if (is_set_by_parts || is_one_of(rest[0].text, "*= /= += -= <<= >>=")) return TokenSpan();
      if (is_one_of(rest[0].text, "( {")) return rest.first(std::min(closer_of(rest, 0) + 1, rest.size()));
      if (rest[0] != "=") continue;
      const auto end = std::ranges::find_if(rest, [](const Token& token) { return token == ";"; });
      const std::vector<TokenSpan> parts = split_at_commas({rest.begin() + 1, end});
      return parts.empty() ? TokenSpan() : parts[0];
    }
    return {};
  }

  TokenSpan before_;
  const std::vector<Declaration>& all_;
  int fuel_ = 40;
};

}  // namespace

Usage usage_of(const std::string& kernel, const std::vector<Declaration>& declarations) {
  Usage usage;
  for (const Declaration& declaration : declarations) {
    const TokenSpan tokens = declaration.tokens;
    for (std::size_t at = 0; at + 2 < tokens.size() && !usage.block; ++at) {
      if (tokens[at] != kernel) continue;
      Resolver resolver(tokens.first(at), declarations);
      TokenSpan rest = tokens.subspan(at + 1, std::min<std::size_t>(tokens.size() - at - 1, 256));
      if (const std::size_t close = rest[0] == "<" ? closer_of(rest, 0) : rest.size(); close + 1 < rest.size()) {
        usage.template_arguments.clear();
        for (const TokenSpan argument : split_at_commas(rest.subspan(1, close - 1))) {
          usage.template_arguments.push_back(resolver.template_argument(argument));
        }
        rest = rest.subspan(close + 1);
      }
      if (rest[0] != "<<<") continue;
      const auto end = std::ranges::adjacent_find(rest, [](auto& a, auto& b) { return a == ">>" && b == ">"; });
      const std::vector<TokenSpan> parts = split_at_commas({rest.begin() + 1, end});
      if (parts.size() >= 2) usage.block = resolver.block(parts[1]);
    }
  }
  return usage;
}

}  // namespace haloconv::sweep
