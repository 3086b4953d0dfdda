#include "sweep/source/lexer.hpp"

#include <algorithm>
#include <cctype>
#include <tuple>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

constexpr auto npos = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_part(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return std::isalnum(byte) != 0 || c == '_' || c == '$' || byte >= 0x80;
}

std::size_t continuation_length(std::string_view text) {
  if (text.starts_with("\\\n")) return 2;
  return text.starts_with("\\\r\n") ? 3 : 0;
}

std::size_t through(std::string_view text, std::string_view ending, std::size_t from) {
  const std::size_t at = text.find(ending, from);
  return at == npos ? text.size() : at + ending.size();
}

// Space, a continuation or a comment, but not the end of a line.
std::size_t blank_length(std::string_view text) {
  if (text.starts_with("/*")) return through(text, "*/", 2);
  if (text.starts_with("//")) {
    std::size_t end = 2;
    while (end < text.size() && text[end] != '\n')
      end += std::max<std::size_t>(1, continuation_length(text.substr(end)));
    return end;
  }
  return static_cast<unsigned char>(text[0]) <= ' ' ? 1 : continuation_length(text);
}

// An unclosed quote, as in the prose of an #error, ends with its line.
std::size_t quoted_length(std::string_view text) {
  std::size_t end = 1;
  for (; end < text.size() && text[end] != '\n'; end += text[end] == '\\' ? 2 : 1) {
    if (text[end] == text[0]) return end + 1;
  }
  return std::min(end, text.size());
}

std::size_t number_length(std::string_view text) {
  std::size_t end = 1;
  for (; end < text.size(); ++end) {
    const char c = text[end], before = static_cast<char>(text[end - 1] | ' ');
    const bool exponent_sign = (c == '+' || c == '-') && (before == 'e' || before == 'p');
    const bool separator = c == '\'' && end + 1 < text.size() && is_word_part(text[end + 1]);
    if (!is_word_part(c) && c != '.' && !exponent_sign && !separator) break;
  }
  return end;
}

std::size_t symbol_length(std::string_view text) {
  if (text.size() < 2 || text[1] == ' ' || is_word_part(text[1])) return 1;
  if (text.size() > 2 && is_one_of(text.substr(0, 3), "<<< <<= >>= ...")) return 3;
  return is_one_of(text.substr(0, 2), ":: -> ++ -- << >> <= >= == != && || += -= *= /= %= &= |= ^= ##") ? 2 : 1;
}

std::pair<Token::Kind, std::size_t> next_token(std::string_view text) {
  if (text.starts_with("R\"")) {
    if (const std::size_t open = text.substr(0, 19).find('('); open != npos) {
      return {Token::Kind::quoted, through(text, std::string(")").append(text.substr(2, open - 2)) + '"', open)};
    }
  }
  if (text[0] == '"' || text[0] == '\'') return {Token::Kind::quoted, quoted_length(text)};
  if (is_digit(text[0]) || (text[0] == '.' && text.size() > 1 && is_digit(text[1]))) {
    return {Token::Kind::number, number_length(text)};
  }
  if (!is_word_part(text[0])) return {Token::Kind::symbol, symbol_length(text)};
  return {Token::Kind::word, std::ranges::find_if_not(text, is_word_part) - text.begin()};
}

int bracket_step(const Token& token) {
  if (token.kind != Token::Kind::symbol) return 0;
  const char c = token.text[0];
  return (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
}

}  // namespace

Tokens lex(std::string_view text, int file) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  Tokens tokens;
  Token next{.starts_line = true, .file = file, .line = 1};
  while (!text.empty()) {
    std::size_t length = blank_length(text);
    if (length > 0) {
      next.follows_space = true;
      next.starts_line |= text[0] == '\n';
    } else {
      std::tie(next.kind, length) = next_token(text);
      tokens.emplace_back(next).text = text.substr(0, length);
      next.starts_line = next.follows_space = false;
    }
    next.line += static_cast<int>(std::count(text.begin(), text.begin() + length, '\n'));
    text.remove_prefix(length);
  }
  return tokens;
}

std::size_t closer_of(TokenSpan tokens, std::size_t open) {
  const bool is_angle = tokens[open] == "<";
  int depth = 0, angles = 0;
  for (std::size_t at = open; at < tokens.size(); ++at) {
    const Token& token = tokens[at];
    depth += bracket_step(token);
    if (is_angle && (depth < 0 || token == ";")) break;
    if (is_angle && depth == 0) angles += (token == "<") - (token == ">") - 2 * (token == ">>");
    if (depth <= 0 && angles <= 0) return at;
  }
  return tokens.size();
}

std::vector<TokenSpan> split_at_commas(TokenSpan tokens) {
  std::vector<TokenSpan> parts;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    depth += bracket_step(tokens[at]);
    if (depth != 0 || tokens[at] != ",") continue;
    parts.push_back(tokens.subspan(start, at - start));
    start = at + 1;
  }
  if (!tokens.empty()) parts.push_back(tokens.subspan(start));
  return parts;
}

std::string spell(TokenSpan tokens) {
  std::string text;
  for (const Token& token : tokens) {
    if (!text.empty() && (token.follows_space || (is_word_part(text.back()) && token.is_word()))) text += ' ';
    text += token.text;
  }
  return text;
}

std::string as_string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') literal += '\\';
    literal += static_cast<unsigned char>(c) < ' ' ? '?' : c;
  }
  return literal + '"';
}

}  // namespace haloconv::sweep
