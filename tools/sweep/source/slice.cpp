#include "sweep/source/slice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "sweep/base/hash.hpp"
#include "sweep/source/stand_ins.hpp"

namespace haloconv::sweep {
namespace {

using clang::Cursor;
using Kind = Declaration::Kind;

std::string as_string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') literal += '\\';
    literal += static_cast<unsigned char>(c) < ' ' ? '?' : c;
  }
  return literal + '"';
}

std::string inside(const std::vector<std::string>& namespaces, const std::string& text) {
  std::string opening;
  for (const std::string& scope : namespaces) opening += scope + " {";
  return opening + text + std::string(namespaces.size(), '}') + '\n';
}

// Empty if its names need no qualifier.
std::string outermost_namespace_of(const Declaration& declaration) {
  constexpr std::string_view kPlain = "namespace ";
  const bool is_plain = !declaration.namespaces.empty() && declaration.namespaces[0].starts_with(kPlain);
  return is_plain ? declaration.namespaces[0].substr(kPlain.size()) : "";
}

std::vector<std::string> words_in(std::string_view text) {
  std::vector<std::string> words(1);
  for (const unsigned char c : text) {
    if (std::isalnum(c) != 0 || c == '_')
      words.back() += static_cast<char>(c);
    else if (!words.back().empty())
      words.emplace_back();
  }
  return words;
}

// Keeps the original files and lines, so that the compiler's errors point into the user's code.
std::string print(const std::vector<const Token*>& tokens, const std::vector<std::string>& file_names) {
  std::string text;
  int file = -1, line = -1;
  for (const Token* token : tokens) {
    if (token->is_directive() && token->words[0] == "define") text += "\n#undef " + token->words[1];
    if (token->is_directive() || token->file != file || token->line < line || token->line > line + 8) {
      text += fmt::format("\n#line {} {}\n", token->line, as_string_literal(file_names[token->file]));
    } else {
      text.append(token->line - line, '\n').append(token->follows_space ? " " : "");
    }
    text += token->text + (token->is_directive() ? "\n" : "");
    file = token->is_directive() ? -1 : token->file;
    line = token->line + static_cast<int>(std::ranges::count(token->text, '\n'));
  }
  return text;
}

}  // namespace

Slicer::Slicer(const Text& text, const Outline& outline, std::vector<std::string> file_names)
    : text_(text), outline_(outline), file_names_(std::move(file_names)) {
  const auto is_standard = [&](const Declaration* declaration) {
    return text.tokens[declaration->range.begin].file == 0;
  };
  for (const Declaration& declaration : outline.declarations) {
    for (std::size_t at = declaration.range.begin;
         declaration.kind == Kind::using_directive && at < declaration.range.end; ++at)
      opened_.insert(text.tokens[at].text);
    if (declaration.kind != Kind::device) continue;
    for (const std::string& name : declaration.names) {
      if (name.empty()) continue;  // Of a static_assert or a stray semicolon, which nothing needs.
      std::vector<const Declaration*>& found = by_name_[name];
      // The user's own definition wins.
      if (!is_standard(&declaration) && declaration.namespaces.empty()) std::erase_if(found, is_standard);
      found.push_back(&declaration);
    }
  }
  for (std::size_t at = 0; at < text.tokens.size(); ++at) {
    const Token& token = text.tokens[at];
    if (token.is_directive() && (token.words[0] != "pragma" || token.words[1] == "pack")) {
      macros_[token.words[0] == "pragma" ? "struct" : token.words[1]].push_back(at);
    }
  }
}

std::vector<const Token*> Slicer::tokens_of(std::size_t first, const Declaration* declaration) const {
  if (declaration == nullptr) return {&text_.tokens[first]};
  std::vector<const Token*> tokens;
  for (std::size_t at = first; at < declaration->range.end; ++at) {
    const auto holds_it = [&](Range hole) { return at >= hole.begin && at < hole.end; };
    if (std::ranges::none_of(declaration->holes, holds_it)) tokens.push_back(&text_.tokens[at]);
  }
  return tokens;
}

const Slicer::Mentions& Slicer::mentions_of(const Declaration& declaration) {
  const auto [place, is_new] = mentions_.try_emplace(&declaration);
  Mentions& mentions = place->second;
  if (!is_new) return mentions;
  for (const Token* token : tokens_of(declaration.range.begin, &declaration)) {
    if (token->is_word) mentions.words.insert(token->text);
    mentions.words.insert(token->words.begin(), token->words.end());
  }
  // The compiler also knows the names that macros paste together.
  Words outer;
  for (const Cursor& whole : declaration.cursors) {
    whole.for_each_descendant([&](const Cursor& cursor) {
      using enum clang::Kind;
      if (cursor.kind == parameter || cursor.kind == variable || cursor.kind == field)
        mentions.locals.insert(cursor.name());
      if (cursor.kind != name && cursor.kind != type_reference && cursor.kind != template_reference) return;
      const Cursor meant = cursor.referenced();
      const std::size_t at = text_.index_of(meant.position());
      if (at < declaration.range.begin || at >= declaration.range.end) outer.insert(meant.name());
    });
  }
  for (const std::string& word : outer) {
    mentions.locals.erase(word);
    if (declaration.holes.empty()) mentions.words.insert(word);
  }
  return mentions;
}

Slicer::Selection Slicer::needed_by(const Declaration& own, const std::string& expression) {
  Selection selection;
  std::vector<std::pair<std::string, const Words*>> pending;
  const Words none;
  const auto take = [&](const Declaration& declaration) {
    if (!selection.pieces.insert_or_assign(declaration.range.begin, &declaration).second) return;
    const Mentions& mentions = mentions_of(declaration);
    for (const std::string& word : mentions.words) pending.emplace_back(word, &mentions.locals);
  };
  take(own);
  for (std::string& word : words_in(expression)) pending.emplace_back(std::move(word), &none);
  const bool is_specialisation = own.cursors[0].kind == clang::Kind::function && own.cursors[0].primary_template();
  for (const Declaration& other : outline_.declarations) {
    if (other.kind == Kind::using_directive) selection.pieces[other.range.begin] = &other;
    const bool is_template = other.kind == Kind::kernel && other.cursors[0].kind == clang::Kind::function_template;
    // A template's defaults may stand in its prototype.
    if (is_template && other.names == own.names && (is_specialisation || !other.cursors[0].is_definition()))
      take(other);
    // So does the name of one that is defined outside its namespace.
    const bool is_prototype = other.kind == Kind::kernel && !other.cursors[0].is_definition();
    if (is_prototype && other.names == own.names && other.namespaces != own.namespaces &&
        qualifier_of(other.cursors[0]) == qualifier_of(own.cursors[0]))
      take(other);
  }
  // Nothing in a namespace can be meant until that has been named, as a member of it or by a using directive.
  std::multimap<std::string, const Declaration*> out_of_reach;
  Words in_reach = opened_;
  if (!own.namespaces.empty()) in_reach.insert(outermost_namespace_of(own));
  bool pastes = false;
  while (!pending.empty()) {
    const auto [word, locals] = std::move(pending.back());
    pending.pop_back();
    if (const auto found = macros_.find(word); found != macros_.end()) {
      for (const std::size_t at : found->second) {
        if (!selection.pieces.try_emplace(at).second) continue;
        for (const std::string& inner : text_.tokens[at].words) pending.emplace_back(inner, locals);
        pastes |= text_.tokens[at].text.find("##") != std::string::npos;
      }
    }
    if (locals->contains(word) || !selection.words.insert(word).second) continue;
    if (word.starts_with("make_")) pending.emplace_back(word.substr(5), &none);
    for (auto [at, end] = out_of_reach.equal_range(word); at != end; ++at) take(*at->second);
    const auto found = by_name_.find(word);
    if (found == by_name_.end()) continue;
    for (const Declaration* declaration : found->second) {
      const std::string scope = outermost_namespace_of(*declaration);
      if (in_reach.contains(scope) || selection.words.contains(scope)) {
        take(*declaration);
      } else {
        out_of_reach.emplace(scope, declaration);
      }
    }
  }
  for (auto macro = macros_.begin(); pastes && macro != macros_.end(); ++macro) {
    for (const std::size_t at : macro->second) selection.pieces.try_emplace(at);
  }
  return selection;
}

void Slicer::cut_out(std::size_t own, Kernel& kernel) {
  const Declaration& declaration = outline_.declarations[own];
  const Selection selection = needed_by(declaration, kernel.expression);
  kernel.words = {selection.words.begin(), selection.words.end()};
  std::vector<std::string> unknown = kernel.words;
  std::erase_if(unknown, [&](const std::string& word) {
    // The user's own name may stand beside a library's, which is qualified.
    return knows(word) && word != "pow" && !(selection.words.contains("cub") && std::isupper(word[0]) != 0);
  });
  kernel.source = headers_for(unknown, text_.missing_headers);
  for (const std::vector<std::string>& namespaces : outline_.namespaces) kernel.source += inside(namespaces, "");

  const Words& locals = mentions_of(declaration).locals;
  std::map<std::string, std::string> renamed{{kernel.name, "@"}};
  const std::size_t arguments = std::min(kernel.expression.find('<'), kernel.expression.size());
  kernel.fingerprint = hash_of(kernel.expression.substr(arguments));
  // One macro may make several kernels.
  if (declaration.cursors.size() > 1) kernel.fingerprint = hash_of(kernel.name, kernel.fingerprint);
  std::set<int> files;
  std::size_t printed = 0;
  for (const auto& [first, piece] : selection.pieces) {
    if (first < printed) continue;
    printed = piece != nullptr ? piece->range.end : first + 1;
    const std::vector<const Token*> tokens = tokens_of(first, piece);
    const std::string text = print(tokens, file_names_);
    kernel.source += piece != nullptr ? inside(piece->namespaces, text) : text;
    if (piece != nullptr && piece->kind == Kind::using_directive) continue;
    bool is_member = false;
    for (const Token* token : tokens) {
      if (token->file != 0) files.insert(token->file);
      if (token->file != 0) kernel.tokens += token->is_directive() ? token->words.size() : 1;
      const bool is_own =
          piece == &declaration && !is_member && (locals.contains(token->text) || *token == kernel.name);
      const std::string& word =
          is_own ? renamed.try_emplace(token->text, '@' + std::to_string(renamed.size())).first->second : token->text;
      kernel.fingerprint = hash_of(" ", hash_of(word, kernel.fingerprint));
      is_member = *token == "." || *token == "->";
    }
  }
  for (const int file : files) kernel.paths.push_back(clang::path_of(text_.files[file]));
}

}  // namespace haloconv::sweep
