#include "sweep/source/declarations.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/source/parser.hpp"

namespace haloconv::sweep {
namespace {

using Kind = Declaration::Kind;

bool mentions(TokenSpan tokens, std::string_view words) {
  return std::ranges::any_of(tokens, [&](const Token& token) { return is_one_of(token.text, words); });
}

// Finds where the first declaration ends, and whether it is a function.
Declaration take_first(TokenSpan tokens) {
  Declaration found;
  std::size_t at = 0;
  while (at + 1 < tokens.size() && tokens[at] == "template" && tokens[at + 1] == "<") {
    const std::size_t close = closer_of(tokens.first(std::min(tokens.size(), at + 512)), at + 1);
    at = found.after_template = close < tokens.size() && tokens[close].text[0] == '>' ? close + 1 : at + 2;
  }
  bool has_value = false, is_kernel = false;
  for (; at < tokens.size() && tokens[at] != ";"; ++at) {
    const Token& token = tokens[at];
    // What stands before a kernel without a semicolon, such as a macro of a missing header, must not swallow it.
    const bool is_stray = token == "}" || (token == "__global__" && found.parameters != 0);
    if (is_stray && at > 0) {
      --at;
      break;
    }
    is_kernel |= token == "__global__";
    const bool follows_operator = at > 0 && tokens[at - 1] == "operator";
    has_value |= token == "=" && !follows_operator;
    if (!is_one_of(token.text, "( [ {")) continue;
    const bool opens_parameters = token == "(" && at > 0 && !is_attribute(tokens[at - 1].text) && !has_value;
    if (opens_parameters && found.parameters == 0) found.parameters = at;
    at = closer_of(tokens, at);
    found.has_body = token == "{" && found.parameters != 0 && (is_kernel || !has_value);
    if (found.has_body) break;
  }
  found.tokens.assign(tokens.begin(), tokens.begin() + static_cast<std::ptrdiff_t>(std::min(at + 1, tokens.size())));
  found.after_template = std::min(found.after_template, found.tokens.size());
  return found;
}

void name_function(Declaration& function) {
  const TokenSpan tokens = function.tokens, heading = tokens.first(function.parameters);
  const bool on_device = mentions(heading, "__device__ constexpr");
  function.kind = on_device ? Kind::device_function : Kind::host_function;
  if (mentions(heading, "__global__")) function.kind = Kind::kernel;
  if (mentions(heading, "operator")) {
    // No word names an operator, so the types that it takes stand for it.
    for (std::size_t at = function.parameters, end = closer_of(tokens, at); at + 1 < end; ++at) {
      const bool is_type = tokens[at].is_word() && !is_arithmetic_word(tokens[at].text) && tokens[at] != "const";
      if (is_type && (tokens[at + 1].is_word() || tokens[at + 1] == "&")) function.names.push_back(tokens[at].text);
    }
    if (function.after_template > 0) function.names.emplace_back("__global__");
    return;
  }
  std::size_t at = heading.size() - 1;
  if (heading[at] == ">") {
    while (at > 0 && heading[at + 1 < heading.size() ? at + 1 : at] != "<") --at;
  }
  function.names.push_back(heading[at].text);
  if (at >= 2 && heading[at - 1] == "::") function.names.push_back(heading[at - 2].text);
}

void name_data(Declaration& data) {
  const TokenSpan tokens = TokenSpan(data.tokens).subspan(data.after_template);
  Tokens outside;
  bool in_value = false;
  for (std::size_t at = 0; at + 1 < tokens.size(); ++at) {
    const Token &token = tokens[at], &next = tokens[at + 1];
    outside.push_back(token);
    in_value = token == "=" || (in_value && token != ",");
    if (token.is_word() && !in_value && !is_arithmetic_word(token.text) && is_one_of(next.text, "= , ; [ { : ( <") &&
        !is_one_of(token.text, "struct class union enum")) {
      data.names.push_back(token.text);
    }
    if (!is_one_of(token.text, "( [ {")) continue;
    if (token == "(" && next == "*" && at + 2 < tokens.size()) data.names.push_back(tokens[at + 2].text);
    const std::size_t close = closer_of(tokens, at);
    if (token == "{" && mentions(outside, "enum")) {
      for (const TokenSpan item : split_at_commas(tokens.subspan(at + 1, close - at - 1))) {
        if (!item.empty()) data.names.push_back(item[0].text);
      }
    }
    at = close;
  }
  std::erase_if(data.names, is_attribute);
  const bool is_record =
      mentions(outside, "struct class union enum") && (mentions(outside, "{") || outside.size() == 2);
  if (mentions(outside, "const constexpr")) data.kind = Kind::constant;
  if (is_record || mentions(outside, "typedef using namespace")) data.kind = Kind::type;
  if (mentions(outside, "__device__ __constant__ __managed__ __shared__")) data.kind = Kind::device_variable;
}

void classify(Declaration& declaration) {
  const TokenSpan tokens = declaration.tokens;
  if (tokens.size() > 3 && tokens[0] == "using" && tokens[2] != "=") {
    declaration.kind = Kind::directive;
    declaration.names = {tokens[tokens[1] == "namespace" ? 2 : 1].text};
  } else if (declaration.parameters != 0 && !mentions(tokens.first(declaration.parameters), "typedef {")) {
    name_function(declaration);
  } else {
    name_data(declaration);
  }
}

}  // namespace

std::vector<Declaration> split_into_declarations(TokenSpan tokens) {
  std::vector<Declaration> declarations;
  std::vector<std::string> scopes;  // Empty for `extern "C"` and for a namespace with no name.
  while (!tokens.empty()) {
    const TokenSpan near = tokens.first(std::min<std::size_t>(tokens.size(), 12));
    const std::size_t brace = std::ranges::find_if(near, [](auto& t) { return t == "{" || t == ";"; }) - near.begin();
    std::size_t used = 1;
    if (tokens[0] == "}") {
      if (!scopes.empty()) scopes.pop_back();
    } else if (tokens[0] == "extern" && tokens.size() > 2 && tokens[1].kind == Token::Kind::quoted) {
      used = tokens[2] == "{" ? 3 : 2;
      if (used == 3) scopes.emplace_back();
    } else if (tokens[0] == "namespace" && brace < near.size() && near[brace] == "{") {
      scopes.push_back(spell(near.subspan(1, brace - 1)));
      used = brace + 1;
    } else if (tokens[0] != ";" && tokens[0].kind != Token::Kind::pragma) {
      Declaration& declaration = declarations.emplace_back(take_first(tokens));
      for (const std::string& scope : scopes) {
        if (!scope.empty()) declaration.namespaces.push_back(scope);
      }
      classify(declaration);
      used = declaration.tokens.size();
    }
    if (scopes.size() > 64) core::refuse("its namespaces are nested more than 64 deep");
    tokens = tokens.subspan(used);
  }
  return declarations;
}

}  // namespace haloconv::sweep
