#include "sweep/source/text.hpp"

#include <algorithm>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

std::string without_splices(std::string_view text) {
  std::string joined(text);
  for (const std::string_view splice : {"\\\n", "\\\r\n"}) {
    for (std::size_t at = 0; (at = joined.find(splice, at)) != std::string::npos;) joined.erase(at, splice.size());
  }
  return joined;
}

// `gap` lies between two tokens, so it holds only space and comments.
bool ends_line(std::string_view gap) {
  if (gap.find('\n') == std::string_view::npos) return false;
  const std::string text = without_splices(gap);
  std::size_t at = 0;
  while ((at = text.find_first_of("/\n", at)) != std::string::npos && text.compare(at, 2, "/*") == 0) {
    at = std::min(text.find("*/", at + 2), text.size()) + 2;
  }
  return at != std::string::npos;
}

struct Line {
  std::vector<Token> tokens;
  bool is_skipped = false;
};

std::vector<Line> lines_of(const clang::TranslationUnit& unit, clang::File file, int number) {
  const std::string_view text = unit.text_of(file);
  std::vector<Line> lines;
  std::size_t end = 0;
  for (const clang::Token& token : unit.tokens_of(file)) {
    const std::string_view gap = text.substr(end, token.offset - end);
    if (lines.empty() || ends_line(gap)) lines.push_back({{}, token.is_skipped});
    lines.back().tokens.push_back(
        {without_splices(token.text), token.is_word, !gap.empty(), number, static_cast<int>(token.line), token.offset});
    end = token.offset + token.text.size();
  }
  return lines;
}

Token as_directive(const std::vector<Token>& line) {
  Token directive{"#", false, true, line[0].file, line[0].line, line[0].offset};
  for (auto token = line.begin() + 1; token != line.end(); ++token) {
    directive.text += (token->follows_space && token != line.begin() + 1 ? " " : "") + token->text;
    if (token->is_word) directive.words.push_back(token->text);
  }
  directive.words.resize(std::max<std::size_t>(2, directive.words.size()));
  return directive;
}

}  // namespace

Text::Text(const clang::TranslationUnit& unit, const std::vector<std::string>& paths) {
  for (const clang::Cursor& child : unit.root().children()) {
    if (child.kind != clang::Kind::inclusion) continue;
    const clang::Position position = child.begin();
    inclusions_.try_emplace({position.file, position.offset}, child.included_file());
  }
  for (const std::string& path : paths) add_file(unit, unit.file(path));
}

void Text::add_file(const clang::TranslationUnit& unit, clang::File file) {
  if (!indices_.try_emplace(file).second) return;
  files.push_back(file);
  std::vector<std::string> conditions;
  bool is_in_heading = false;
  for (Line& line : lines_of(unit, file, static_cast<int>(files.size()) - 1)) {
    if (line.tokens[0] == "#") {
      Token directive = as_directive(line.tokens);
      const std::string& name = directive.words[0];
      if (is_one_of(name, "if ifdef ifndef")) conditions.push_back(directive.text);
      if (name == "elif" && !conditions.empty()) conditions.back() = directive.text;
      if (name == "else" && !conditions.empty()) conditions.back().insert(0, "the #else of ");
      if (name == "endif" && !conditions.empty()) conditions.pop_back();
      if (line.is_skipped && name == "define") dormant_macros.try_emplace(directive.words[1], directive.text);
      if (!line.is_skipped && name == "include") {
        const auto found = inclusions_.find({file, directive.offset});
        const std::size_t start = directive.text.find_first_of("<\"") + 1;
        if (found != inclusions_.end() && found->second != nullptr)
          add_file(unit, found->second);
        else
          missing_headers.push_back(directive.text.substr(start, directive.text.size() - start - 1));
      }
      if (line.is_skipped || !is_one_of(name, "define undef pragma")) continue;
      line.tokens = {std::move(directive)};
    }
    for (std::size_t at = 0; at < line.tokens.size(); ++at) {
      Token& token = line.tokens[at];
      if (!line.is_skipped) {
        indices_[file].push_back(tokens.size());
        tokens.push_back(std::move(token));
        continue;
      }
      is_in_heading |= token == "__global__";
      const bool is_name = !token.text.starts_with("__") && at + 1 < line.tokens.size() && line.tokens[at + 1] == "(";
      if (!is_in_heading || !token.is_word || !is_name || conditions.empty()) continue;
      dormant_kernels.push_back({token.text, token.file, token.line, conditions.back()});
      is_in_heading = false;
    }
  }
}

std::size_t Text::index_of(const clang::Position& position) const {
  const auto file = indices_.find(position.file);
  if (file == indices_.end() || file->second.empty()) return tokens.size();
  const auto found =
      std::ranges::lower_bound(file->second, position.offset, {}, [&](std::size_t at) { return tokens[at].offset; });
  return found == file->second.end() ? file->second.back() + 1 : *found;
}

std::size_t Text::index_after(const clang::Position& position) const {
  const std::size_t next = index_of(position);
  const auto file = indices_.find(position.file);
  if (file == indices_.end()) return next;
  const auto found = std::ranges::lower_bound(file->second, next);
  return found == file->second.begin() ? next : *std::prev(found) + 1;
}

std::size_t Text::after_closer(std::size_t open) const {
  const bool counts_angles = tokens[open].text.starts_with('<');
  int depth = 0, angles = 0;
  for (std::size_t at = open; at < tokens.size(); ++at) {
    const std::string& text = tokens[at].text;
    depth += is_one_of(text, "( [ {") ? 1 : is_one_of(text, ") ] }") ? -1 : 0;
    if (counts_angles && depth == 0) {
      if (text == ";") return at;
      if (at == open || text == "<") angles += static_cast<int>(text.size());
      if (is_one_of(text, "> >> >>>")) angles -= static_cast<int>(text.size());
    }
    if (depth < 0 || (depth == 0 && angles <= 0)) return at + 1;
  }
  return tokens.size();
}

std::vector<Range> Text::split_at_commas(Range range) const {
  std::vector<Range> parts = {{range.begin, range.begin}};
  for (std::size_t at = range.begin; at < range.end;) {
    if (tokens[at] == ",") {
      ++at;
      parts.push_back({at, at});
    } else {
      parts.back().end = at = std::min(range.end, is_one_of(tokens[at].text, "( [ { <") ? after_closer(at) : at + 1);
    }
  }
  return parts;
}

std::string Text::spell(Range range) const {
  std::string text;
  for (std::size_t at = range.begin; at < range.end; ++at) {
    if (!tokens[at].is_directive()) text += (tokens[at].follows_space && !text.empty() ? " " : "") + tokens[at].text;
  }
  return text;
}

}  // namespace haloconv::sweep
