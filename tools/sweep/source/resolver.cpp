#include "sweep/source/resolver.hpp"

#include <algorithm>
#include <span>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

constexpr int kDeepest = 12, kMostSteps = 2000;

}  // namespace

Resolver::Resolver(const Text& text, const Outline& outline, std::function<bool(const std::string&)> is_global)
    : text_(text), tokens_(text.tokens), outline_(outline), is_global_(std::move(is_global)) {
  for (std::size_t at = 0; at + 2 < tokens_.size(); ++at) {
    if (tokens_[at + 1] == "<") templates_[tokens_[at].text].push_back(at);
  }
}

const Declaration* Resolver::declaration_at(std::size_t token) const {
  const auto found = std::ranges::upper_bound(outline_.declarations, token, {},
                                              [](const Declaration& each) { return each.range.end; });
  return found != outline_.declarations.end() && found->range.begin <= token ? &*found : nullptr;
}

// The nearest before it, in a scope that is still open.
std::optional<Range> Resolver::local_definition(std::size_t word, const Declaration& around) const {
  const auto is_boundary = [&](std::size_t at) { return is_one_of(tokens_[at].text, "; { }"); };
  int closed = 0;
  for (std::size_t at = word; at-- > around.range.begin + 1;) {
    closed = std::max(0, closed + (tokens_[at] == "}" ? 1 : tokens_[at] == "{" ? -1 : 0));
    if (closed > 0 || tokens_[at].text != tokens_[word].text) continue;
    std::size_t start = at, end = at + 1;
    while (start > around.range.begin && !is_boundary(start - 1)) --start;
    if (tokens_[start] == "typedef" && tokens_[end] == ";") return Range{start + 1, at};
    const std::size_t first = tokens_[start] == "static" ? start + 1 : start;
    if (tokens_[end] != "=" || !is_one_of(tokens_[first].text, "const constexpr using")) continue;
    while (end < word && tokens_[end] != ";") ++end;
    return tokens_[first] == "using" ? Range{at + 2, end} : text_.split_at_commas({at + 2, end}).at(0);
  }
  return std::nullopt;
}

std::optional<std::vector<Range>> Resolver::arguments_for(std::size_t word, const Declaration& around) const {
  const std::size_t open = around.range.begin + 1;
  if (tokens_[open - 1] != "template" || around.names.empty()) return std::nullopt;
  const std::vector<Range> parameters = text_.split_at_commas({open + 1, text_.after_closer(open) - 1});
  for (std::size_t place = 0; place < parameters.size(); ++place) {
    std::size_t equals = parameters[place].begin;
    while (equals < parameters[place].end && tokens_[equals] != "=") ++equals;
    if (tokens_[equals - 1].text != tokens_[word].text) continue;
    std::vector<Range> arguments;
    const auto users = templates_.find(around.names[0]);
    for (const std::size_t at : users != templates_.end() ? std::span(users->second) : std::span<const std::size_t>()) {
      if (at >= around.range.begin && at < around.range.end) continue;
      const std::vector<Range> given = text_.split_at_commas({at + 2, text_.after_closer(at + 1) - 1});
      if (place < given.size()) arguments.push_back(given[place]);
    }
    if (equals < parameters[place].end) arguments.push_back({equals + 1, parameters[place].end});
    return arguments;
  }
  return std::nullopt;
}

std::optional<std::string> Resolver::spell_word(std::size_t word, int depth) const {
  const Declaration* const around = declaration_at(word);
  const bool is_member = word > 0 && is_one_of(tokens_[word - 1].text, ":: .");
  std::optional<std::vector<Range>> meanings;
  if (around != nullptr && !is_member) {
    const std::optional<Range> local = local_definition(word, *around);
    meanings = local ? std::vector{*local} : arguments_for(word, *around);
  }
  if (!meanings) return is_member || is_global_(tokens_[word].text) ? std::optional(tokens_[word].text) : std::nullopt;
  for (const Range meaning : *meanings) {
    const std::optional<std::string> text = spell(meaning, depth + 1);
    // A type may not stand in parentheses, and has none of these operators.
    if (text)
      return text->find_first_of("+-*/%|&^?") != std::string::npos && !text->ends_with('*') ? '(' + *text + ')' : text;
  }
  return std::nullopt;
}

std::optional<std::string> Resolver::spell(Range range, int depth) const {
  if (depth == 0) steps_ = 0;
  if (depth > kDeepest || ++steps_ > kMostSteps || range.begin >= range.end) return std::nullopt;
  std::string text;
  for (std::size_t at = range.begin; at < range.end; ++at) {
    const std::optional<std::string> part = tokens_[at].is_word ? spell_word(at, depth) : tokens_[at].text;
    if (!part) return std::nullopt;
    text += (tokens_[at].follows_space && !text.empty() ? " " : "") + *part;
  }
  return text;
}

}  // namespace haloconv::sweep
