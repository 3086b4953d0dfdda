#include "sweep/source/macros.hpp"

#include <algorithm>

#include "sweep/base/nesting.hpp"

namespace haloconv::sweep {

void Macros::define(TokenSpan definition) {
  if (definition.empty() || !definition[0].is_word()) return;
  Macro macro;
  std::size_t at = 1;
  if (definition.size() > 1 && definition[1] == "(" && !definition[1].follows_space) {
    macro.takes_arguments = true;
    for (at = 2; at < definition.size() && definition[at] != ")"; ++at) {
      if (definition[at].is_word()) macro.parameters.push_back(definition[at].text);
      if (definition[at] != "...") continue;
      macro.is_variadic = true;
      if (!definition[at - 1].is_word()) macro.parameters.emplace_back("__VA_ARGS__");
    }
    at = std::min(at + 1, definition.size());
  }
  macro.body.assign(definition.begin() + static_cast<std::ptrdiff_t>(at), definition.end());
  macros_[definition[0].text] = std::move(macro);
}

void Macros::assume(TokenSpan definition) {
  define(definition);
  macros_[definition[0].text].is_assumed = true;
}

bool Macros::is_defined(const std::string& name) const {
  const auto found = macros_.find(name);
  return found != macros_.end() && !found->second.is_assumed;
}

void Macros::pay(std::size_t tokens) {
  constexpr std::size_t limit = 2'000'000;
  if ((tokens_made_ += tokens) > limit) core::refuse("its macros expand to more than {} tokens", limit);
}

void Macros::drop_ends_of_macros(Tokens& pending) {
  for (; !pending.empty() && pending.back().kind == Token::Kind::end_of_macro; pending.pop_back()) {
    macros_.at(pending.back().text).is_expanding = false;
  }
}

std::vector<Tokens> Macros::take_arguments(const Macro& macro, Tokens& pending) {
  std::vector<Tokens> arguments(1);
  pending.pop_back();
  int depth = 0;
  for (drop_ends_of_macros(pending); !pending.empty(); drop_ends_of_macros(pending)) {
    Token token = std::move(pending.back());
    pending.pop_back();
    pay(1);
    depth += (token == "(") - (token == ")");
    if (depth < 0) break;
    const bool in_variadic_part = macro.is_variadic && arguments.size() == macro.parameters.size();
    if (depth == 0 && token == "," && !in_variadic_part) {
      arguments.emplace_back();
    } else {
      arguments.back().push_back(std::move(token));
    }
  }
  arguments.resize(macro.parameters.size());
  return arguments;
}

Tokens Macros::substitute(const Macro& macro, const std::vector<Tokens>& arguments) {
  const Tokens& body = macro.body;
  const auto argument_at = [&](std::size_t at) -> const Tokens* {
    if (at >= body.size()) return nullptr;
    const auto found = std::ranges::find(macro.parameters, body[at].text);
    return found == macro.parameters.end() ? nullptr : &arguments[found - macro.parameters.begin()];
  };
  Tokens result;
  bool left_is_empty = true;
  for (std::size_t at = 0; at < body.size(); ++at) {
    if (body[at] == "##") continue;
    const bool pastes_left = at > 0 && body[at - 1] == "##";
    const bool pastes_right = at + 1 < body.size() && body[at + 1] == "##";
    Tokens piece{body[at]};
    if (body[at] == "#" && argument_at(at + 1) != nullptr) {
      piece = {Token{as_string_literal(spell(*argument_at(++at))), Token::Kind::quoted}};
    } else if (const Tokens* argument = argument_at(at)) {
      piece = pastes_left || pastes_right ? *argument : expand(*argument);
    }
    const bool is_empty = piece.empty();
    if (pastes_left && !left_is_empty && !result.empty()) {
      if (result.back() == ",") {
        if (is_empty) result.pop_back();  // GNU's `, ##__VA_ARGS__`.
      } else if (!is_empty) {
        const Tokens joined = lex(result.back().text + piece[0].text);
        result.pop_back();
        piece.erase(piece.begin());
        piece.insert(piece.begin(), joined.begin(), joined.end());
      }
    }
    for (const Token& token : piece) pay(1 + token.text.size() / 16);
    left_is_empty = is_empty && (left_is_empty || !pastes_left);
    result.insert(result.end(), piece.begin(), piece.end());
  }
  return result;
}

Tokens Macros::expand(TokenSpan text) {
  const Nesting nesting(depth_);
  Tokens done;
  Tokens pending(text.rbegin(), text.rend());
  for (drop_ends_of_macros(pending); !pending.empty(); drop_ends_of_macros(pending)) {
    Token token = std::move(pending.back());
    pending.pop_back();
    const auto found = token.is_word() && !token.never_expand ? macros_.find(token.text) : macros_.end();
    Macro* macro = found == macros_.end() ? nullptr : &found->second;
    if (macro != nullptr && macro->is_expanding) {
      token.never_expand = true;
      macro = nullptr;
    }
    if (macro != nullptr && macro->takes_arguments) {
      drop_ends_of_macros(pending);
      if (pending.empty() || pending.back() != "(") macro = nullptr;
    }
    if (macro == nullptr) {
      done.push_back(std::move(token));
      continue;
    }
    Tokens result =
        substitute(*macro, macro->takes_arguments ? take_arguments(*macro, pending) : std::vector<Tokens>{});
    macro->is_expanding = true;
    pending.push_back({token.text, Token::Kind::end_of_macro});
    if (!result.empty()) result[0].follows_space = token.follows_space;
    for (auto made = result.rbegin(); made != result.rend(); ++made) {
      made->file = token.file;
      made->line = token.line;
      pending.push_back(std::move(*made));
    }
  }
  return done;
}

}  // namespace haloconv::sweep
