#include "sweep/source/declarations.hpp"

#include <algorithm>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

using clang::Cursor;
using clang::Kind;

bool is_class(const Cursor& cursor) {
  return (cursor.kind >= Kind::struct_declaration && cursor.kind <= Kind::class_declaration) ||
         cursor.kind == Kind::class_template || cursor.kind == Kind::partial_specialization;
}

// Older releases do not expose extern "C".
bool is_linkage(const Cursor& cursor) {
  return cursor.kind == Kind::linkage || (cursor.kind == Kind::unexposed_declaration && cursor.name().empty());
}

class Outliner {
 public:
  explicit Outliner(const Text& text) : text_(text), tokens_(text.tokens) {}

  Outline run(const Cursor& root) {
    add_members(root);
    add_unread(tokens_.size());
    return std::move(outline_);
  }

 private:
  // From the first token of a declaration to its semicolon, or to the end of its body.
  Range range_of(const Cursor& cursor, std::size_t limit) const {
    Range range{text_.index_of(cursor.begin())};
    const std::size_t last = std::max(range.begin + 1, text_.index_after(cursor.end()));
    const bool has_body = is_function(cursor) && cursor.is_definition();
    for (range.end = range.begin; range.end < tokens_.size() && tokens_[range.end] != "}";) {
      if (range.end >= last && (tokens_[range.end - 1] == ";" || range.end >= limit)) break;
      if (range.end >= last && has_body && !is_one_of(tokens_[range.end].text, "( ;")) break;
      range.end = is_one_of(tokens_[range.end].text, "( [ {") ? text_.after_closer(range.end) : range.end + 1;
    }
    return range;
  }

  bool says(Range range, std::string_view words) const {
    for (std::size_t at = range.begin; at < range.end && tokens_[at] != "{"; ++at) {
      if (is_one_of(tokens_[at].text, words)) return true;
    }
    return false;
  }

  bool is_for_host(const Cursor& cursor, Range range) const {
    if (cursor.has(Kind::device_attribute) || says(range, "__device__")) return false;
    if (says(range, "constexpr") && !says(range, "__host__")) return false;
    if (is_function(cursor)) return !says(range, "default delete");
    if (cursor.kind != Kind::variable) return false;
    if (cursor.has(Kind::constant_attribute) || cursor.has(Kind::shared_attribute)) return false;
    const clang::Type type = cursor.type();
    const bool is_number = type.kind <= clang::TypeKind::double_precision;
    return cursor.is_invalid() || !type.is_const() || (is_number && !cursor.value());
  }

  void find_holes(const Cursor& owner, std::vector<Range>& holes) const {
    for (const Cursor& member : owner.children()) {
      if (!member.is_declaration()) continue;
      if (is_class(member)) find_holes(member, holes);
      const Range range = range_of(member, tokens_.size());
      const bool is_friend = range.begin < range.end && tokens_[range.begin] == "friend";
      const std::vector<Cursor> meant = is_friend ? member.children() : std::vector{member};
      // Inside a macro, a member has no tokens of its own.
      if (meant.empty() || !is_function(meant[0]) || range.begin == text_.index_of(owner.begin())) continue;
      if (is_for_host(meant[0], range) && !meant[0].is_virtual()) holes.push_back(range);
    }
  }

  // A member is needed with its class, and an operator with the types that it takes.
  static void add_names(const Cursor& cursor, std::vector<std::string>& names) {
    const std::string name = cursor.name();
    if (is_function(cursor) && is_class(cursor.parent())) return names.push_back(cursor.parent().name());
    if (is_function(cursor) && name.starts_with("operator") && name.find_first_of("+-*/%^&|~!=<>,") == 8) {
      if (cursor.kind == Kind::function_template) names.emplace_back("__global__");
      for (const Cursor& parameter : cursor.arguments()) {
        for (const Cursor& type : parameter.children()) {
          if (type.kind == Kind::type_reference) names.push_back(type.referenced().name());
          if (type.kind == Kind::template_reference) names.push_back(type.name());
        }
      }
      return;
    }
    names.push_back(name);
    for (const Cursor& child : cursor.kind == Kind::enum_declaration ? cursor.children() : std::vector<Cursor>()) {
      if (child.kind == Kind::enum_constant) names.push_back(child.name());
    }
  }

  void add(const Cursor& cursor, std::size_t limit) {
    const Range range = range_of(cursor, limit);
    if (range.begin >= range.end) return;
    std::vector<Declaration>& all = outline_.declarations;
    if (range.begin >= done_) {
      add_unread(range.begin);
      all.push_back({.range = range, .namespaces = namespaces_});
    } else if (all.empty() || range.end <= all.back().range.begin) {
      return;  // From a header that is included again.
    }
    Declaration& declaration = all.back();
    declaration.range = {std::min(range.begin, declaration.range.begin), done_ = std::max(done_, range.end)};
    declaration.cursors.push_back(cursor);
    using enum Declaration::Kind;
    declaration.kind = std::max(declaration.kind, is_kernel(cursor)                      ? kernel
                                                  : cursor.kind == Kind::using_directive ? using_directive
                                                  : is_for_host(cursor, range)           ? host
                                                                                         : device);
    add_names(cursor, declaration.names);
    if (is_class(cursor)) find_holes(cursor, declaration.holes);
  }

  // The compiler drops an alias of a type whose header it lacks, but NVRTC may have that header.
  void add_unread(std::size_t end) {
    for (std::size_t begin = done_, at = done_; at < end; ++at) {
      if (at == begin && !is_one_of(tokens_[at].text, "using template typedef")) ++begin;
      if (at < begin || tokens_[at] != ";") continue;
      std::size_t word = begin;
      while (word < at && tokens_[word] != "using") ++word;
      const std::size_t name = word + 2 < at && tokens_[word + 2] == "=" ? word + 1 : at - 1;
      if (tokens_[begin + 1] != "namespace" && tokens_[name].is_word) {
        outline_.declarations.push_back(
            {Declaration::Kind::device, {begin, at + 1}, {}, {tokens_[name].text}, namespaces_});
      }
      begin = at + 1;
    }
    done_ = std::max(done_, end);
  }

  void add_members(const Cursor& scope) {
    std::vector<std::pair<Cursor, std::size_t>> members;
    for (const Cursor& child : scope.children()) {
      const std::size_t begin = child.is_declaration() ? text_.index_of(child.begin()) : tokens_.size();
      if (begin < tokens_.size()) members.emplace_back(child, begin);
    }
    for (auto member = members.begin(); member != members.end(); ++member) {
      const auto [cursor, begin] = *member;
      if (is_linkage(cursor)) {
        add_members(cursor);
      } else if (cursor.kind == Kind::namespace_declaration) {
        add_unread(begin);
        namespaces_.push_back((cursor.is_inline_namespace() ? "inline namespace " : "namespace ") + cursor.name());
        if (std::ranges::count(outline_.namespaces, namespaces_) == 0) outline_.namespaces.push_back(namespaces_);
        add_members(cursor);
        add_unread(text_.index_of(cursor.end()));
        namespaces_.pop_back();
      } else {
        const auto next =
            std::find_if(member, members.end(), [&](auto& other) { return other.second > member->second; });
        add(cursor, next == members.end() ? tokens_.size() : next->second);
      }
    }
  }

  const Text& text_;
  const std::vector<Token>& tokens_;
  Outline outline_;
  std::vector<std::string> namespaces_;
  std::size_t done_ = 0;
};

}  // namespace

Outline outline_of(const clang::TranslationUnit& unit, const Text& text) { return Outliner(text).run(unit.root()); }

bool is_function(const Cursor& cursor) {
  return cursor.kind == Kind::function || cursor.kind == Kind::method || cursor.kind == Kind::function_template ||
         (cursor.kind >= Kind::constructor && cursor.kind <= Kind::conversion);
}

bool is_kernel(const Cursor& cursor) { return is_function(cursor) && cursor.has(Kind::global_attribute); }

std::string qualifier_of(const Cursor& cursor) {
  std::string qualifier;
  for (Cursor scope = cursor.parent(); scope.is_declaration(); scope = scope.parent()) {
    if (!scope.name().empty()) qualifier.insert(0, scope.name() + "::");
  }
  return qualifier;
}

}  // namespace haloconv::sweep
