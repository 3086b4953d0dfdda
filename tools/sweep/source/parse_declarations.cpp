#include <algorithm>

#include "sweep/base/hash.hpp"
#include "sweep/base/nesting.hpp"
#include "sweep/source/parser.hpp"

namespace haloconv::sweep {
namespace {

using Kind = Node::Kind;

bool is_qualifier(std::string_view word) {
  return is_one_of(word,
                   "const constexpr volatile static extern inline typedef typename mutable __restrict__ __restrict "
                   "__shared__ __constant__ __device__ __managed__ __grid_constant__");
}

bool is_record_word(std::string_view word) { return is_one_of(word, "struct class union enum"); }

}  // namespace

bool is_attribute(std::string_view word) {
  return is_one_of(word, "__launch_bounds__ __attribute__ __align__ alignas __declspec __cluster_dims__ __maxnreg__");
}

bool is_arithmetic_word(std::string_view word) {
  return is_one_of(word, "void bool char short int long signed unsigned float double auto");
}

std::optional<Type> Parser::known_type(std::string_view name) const {
  const auto found = scope_.types.find(name);
  if (found != scope_.types.end()) return found->second;
  return builtin_type(name == "unsigned" ? "uint" : name);
}

bool Parser::starts_type(std::size_t ahead) const {
  const std::string& word = peek(ahead).text;
  if (word == "std" && peek(ahead + 1) == "::") return known_type(peek(ahead + 2).text).has_value();
  return peek(ahead).is_word() &&
         (is_qualifier(word) || is_arithmetic_word(word) || is_record_word(word) || known_type(word));
}

bool Parser::starts_declaration() const {
  if (!peek().is_word()) return false;
  // A variable may hide a type of the same name, as in `half = n / 2`.
  return peek(1).is_word() || is_attribute(peek().text) || (starts_type(0) && is_one_of(peek(1).text, "* & :: {"));
}

std::optional<Type> Parser::type_name() {
  try {
    if (!starts_type(0)) return {};
    Node node = declarator(specifiers());
    return at_ == tokens_.size() && node.text.empty() ? std::optional(std::move(node.type)) : std::nullopt;
  } catch (const Lost&) {
    return {};
  }
}

Parser::Specifiers Parser::specifiers() {
  Specifiers result;
  bool has_type = false, is_const = false, is_extern = false;
  while (peek().is_word()) {
    const std::string& word = peek().text;
    if (is_attribute(word)) {
      take();
      take_bracketed();
    } else if (is_qualifier(word)) {
      take();
      is_const |= word.starts_with("const");
      is_extern |= word == "extern";
      result.is_typedef |= word == "typedef";
      if (word == "__shared__") result.storage = Storage::shared;
      if (word == "__constant__") result.storage = Storage::constant;
      if (is_one_of(word, "__device__ __managed__") && result.storage == Storage::local)
        result.storage = Storage::global;
    } else if (has_type && !is_arithmetic_word(word)) {
      break;
    } else {
      result.type = is_record_word(word) ? record() : is_arithmetic_word(word) ? arithmetic_type() : named_type();
      has_type = true;
    }
  }
  if (!has_type) throw Lost{};
  result.type.is_const |= is_const;
  if (is_extern && result.storage == Storage::shared) result.storage = Storage::dynamic_shared;
  return result;
}

Type Parser::arithmetic_type() {
  std::string name = "int";
  bool is_unsigned = false;
  while (is_arithmetic_word(peek().text) || (peek() == "const" && is_arithmetic_word(peek(1).text))) {
    const std::string& word = take().text;
    is_unsigned |= word == "unsigned";
    if (!is_one_of(word, "int signed unsigned const")) name = word;
  }
  if (name == "void") return scalar_type(Scalar::u8);
  return builtin_type(is_unsigned ? 'u' + name : name).value_or(Type{});
}

Type Parser::named_type() {
  std::string_view name = take().text;
  for (;;) {
    if (peek() == "<") {
      take_bracketed();
      name = {};
    }
    if (!accept("::")) return known_type(name).value_or(Type{});
    name = take().text;
  }
}

Type Parser::record() {
  const Nesting nesting(depth_);
  const std::string& keyword = take().text;
  if (keyword == "enum" && !accept("class")) accept("struct");
  double alignment = 1;
  while (is_attribute(peek().text)) {
    take();
    alignment = std::clamp(nested(take_bracketed()).constant().value_or(1), 1.0, 4096.0);
  }
  const std::string name = peek().is_word() ? take().text : "";
  Type type = scalar_type(Scalar::i32);
  const bool has_base = accept(":");
  if (has_base && keyword == "enum") type = specifiers().type;
  while (has_base && peek() != "{") take();
  if (peek() != "{") return known_type(name).value_or(Type{});
  const TokenSpan body = take_bracketed();
  if (keyword == "enum") return name.empty() ? enumeration(body, type) : scope_.types[name] = enumeration(body, type);

  Tokens members;
  for (std::size_t at = 0; at < body.size(); ++at) {
    if (is_one_of(body[at].text, "public private protected")) {
      ++at;
    } else {
      members.push_back(body[at]);
    }
  }
  std::vector<Field> fields;
  for (const Node& statement : nested(members).statements().children) {
    for (const Node& member : statement.children) {
      const bool is_constant = member.type.is_const && !member.children.empty();
      if (member.kind == Kind::declare && !is_constant) fields.push_back({member.text, member.type});
    }
  }
  type = has_base ? Type{} : struct_type(std::move(fields), static_cast<int>(alignment), keyword == "union");
  if (!name.empty()) scope_.types[name] = type;
  return type;
}

Type Parser::enumeration(TokenSpan body, Type type) {
  double next = 0;
  for (const TokenSpan item : split_at_commas(body)) {
    if (item.size() > 2) next = nested(item.subspan(2)).constant().value_or(next);
    if (!item.empty()) scope_.constants[item[0].text] = next++;
  }
  type.is_enum = true;
  return type;
}

Node Parser::declarator(const Specifiers& specifiers) {
  Type type = specifiers.type;
  const bool is_bracketed = peek() == "(" && peek(1) == "*" && accept("(");
  while (is_one_of(peek().text, "* & &&") || is_qualifier(peek().text)) {
    const Token& token = take();
    type.pointers += token == "*";
    type.is_reference |= token.text[0] == '&';
  }
  Node node = leaf(Kind::declare, peek().is_word() ? take().text : "");
  if (is_bracketed) expect(")");
  if (is_bracketed && peek() == "(") throw Lost{};
  for (auto place = type.extents.begin(); peek() == "[";) {
    const double extent = std::max(0.0, nested(take_bracketed()).constant().value_or(0));
    place = type.extents.insert(place, static_cast<std::int64_t>(extent)) + 1;
  }
  node.type = std::move(type);
  node.storage = specifiers.storage;
  return node;
}

Node Parser::declaration() {
  const Specifiers common = specifiers();
  Node sequence = leaf(Kind::sequence);
  if (peek() == ";") return sequence;
  do {
    Node node = declarator(common);
    if (accept("=") || peek() == "{") {
      adopt(node, assignment());
    } else if (peek() == "(") {
      Node arguments = with_arguments(leaf(Kind::list));
      if (arguments.children.empty()) throw Lost{};  // It declares a function.
      adopt(node, std::move(arguments));
    }
    if (common.is_typedef) {
      scope_.types[node.text] = node.type;
      continue;
    }
    scope_.constants.erase(node.text);
    if (node.type.is_const && !node.children.empty()) {
      if (const auto value = fold_constant(node.children[0], scope_)) scope_.constants[node.text] = *value;
    }
    adopt(sequence, std::move(node));
  } while (accept(","));
  return sequence;
}

}  // namespace haloconv::sweep
