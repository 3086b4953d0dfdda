#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace haloconv::sweep {

struct Token {
  enum class Kind : std::uint8_t { word, number, quoted, symbol, pragma, end_of_macro };

  std::string text;
  Kind kind = Kind::symbol;
  bool starts_line = false;
  bool follows_space = false;
  bool never_expand = false;  // It named a macro inside that macro's own expansion.
  int file = 0;
  int line = 0;

  bool is_word() const { return kind == Kind::word; }
  bool operator==(std::string_view other) const { return text == other; }
};

using Tokens = std::vector<Token>;
using TokenSpan = std::span<const Token>;

// Accepts any bytes. Drops comments and joins continued lines.
Tokens lex(std::string_view text, int file = 0);

// The index of the bracket that closes the (, [, { or < at `open`, or the size if there is none.
std::size_t closer_of(TokenSpan tokens, std::size_t open);

// Splits at the commas that are outside brackets.
std::vector<TokenSpan> split_at_commas(TokenSpan tokens);

std::string spell(TokenSpan tokens);
std::string as_string_literal(std::string_view text);

}  // namespace haloconv::sweep
