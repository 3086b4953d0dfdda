#include <algorithm>
#include <array>
#include <cstdlib>

#include "sweep/base/hash.hpp"
#include "sweep/base/nesting.hpp"
#include "sweep/source/parser.hpp"

namespace haloconv::sweep {
namespace {

using Kind = Node::Kind;

int precedence_of(const Token& token) {
  constexpr std::array<std::string_view, 10> levels = {"||",    "&&",        "|",     "^",   "&",
                                                       "== !=", "< > <= >=", "<< >>", "+ -", "* / %"};
  for (std::size_t level = 0; level < levels.size(); ++level) {
    if (is_one_of(token.text, levels[level])) return static_cast<int>(level);
  }
  return -1;
}

std::pair<double, Scalar> number_from(std::string text) {
  std::erase(text, '\'');
  const bool is_hex = text.starts_with("0x") || text.starts_with("0X");
  if (text.find_first_of(is_hex ? ".pP" : ".eE") != std::string::npos) {
    return {std::strtod(text.c_str(), nullptr), (text.back() | ' ') == 'f' ? Scalar::f32 : Scalar::f64};
  }
  const bool is_binary = text.starts_with("0b");
  return {static_cast<double>(std::strtoull(text.c_str() + (is_binary ? 2 : 0), nullptr, is_binary ? 2 : 0)),
          Scalar::i32};
}

}  // namespace

const Token& Parser::peek(std::size_t ahead) const {
  static const Token end;
  return at_ + ahead < tokens_.size() ? tokens_[at_ + ahead] : end;
}

const Token& Parser::take() {
  if (at_ >= tokens_.size()) throw Lost{};
  return tokens_[at_++];
}

bool Parser::accept(std::string_view text) {
  if (peek() != text) return false;
  ++at_;
  return true;
}

void Parser::expect(std::string_view text) {
  if (!accept(text)) throw Lost{};
}

TokenSpan Parser::take_bracketed() {
  if (!is_one_of(peek().text, "( [ { <")) throw Lost{};
  const std::size_t open = at_, close = closer_of(tokens_, open);
  if (close == tokens_.size()) throw Lost{};
  at_ = close + 1;
  return tokens_.subspan(open + 1, close - open - 1);
}

Parser Parser::nested(TokenSpan tokens) const {
  Parser parser(tokens, scope_);
  parser.depth_ = depth_ + 1;
  return parser;
}

Node Parser::leaf(Kind kind, std::string_view text) const {
  return {kind, std::string(text), hash_of(text), at_ > 0 ? tokens_[at_ - 1].line : 0};
}

void Parser::adopt(Node& parent, Node child) {
  // A long chain of operators grows the tree without recursion here, but everything that walks it recurses.
  if (child.height >= 2 * Nesting::kLimit) throw Lost{};
  parent.height = std::max(parent.height, child.height + 1);
  parent.children.push_back(std::move(child));
}

Node Parser::number(double value, Scalar scalar) const {
  Node node = leaf(Kind::number);
  node.number = apply("+"_key, value, 0, true);
  node.type.scalar = scalar;
  return node;
}

Node Parser::cast(Type type, Node operand) const {
  Node node = make(Kind::cast, "", std::move(operand));
  node.type = std::move(type);
  return node;
}

std::optional<double> Parser::constant() {
  try {
    const Node node = expression();
    return at_ == tokens_.size() ? fold_constant(node, scope_) : std::nullopt;
  } catch (const Lost&) {
    return {};
  }
}

Node Parser::expression() {
  Node left = assignment();
  while (accept(",")) left = make(Kind::binary, ",", std::move(left), assignment());
  return left;
}

Node Parser::assignment() {
  const Nesting nesting(depth_);
  Node left = binary(0);
  if (accept("?")) {
    Node then = expression();
    expect(":");
    return make(Kind::choice, "", std::move(left), std::move(then), assignment());
  }
  if (!is_one_of(peek().text, "= += -= *= /= %= &= |= ^= <<= >>=")) return left;
  const std::string_view operation = take().text;
  return make(Kind::assign, operation.substr(0, operation.size() - 1), std::move(left), assignment());
}

Node Parser::binary(int lowest_precedence) {
  Node left = unary();
  for (int precedence = 0; (precedence = precedence_of(peek())) >= lowest_precedence;) {
    const std::string& operation = take().text;
    left = make(Kind::binary, operation, std::move(left), binary(precedence + 1));
  }
  return left;
}

Node Parser::unary() {
  const Nesting nesting(depth_);
  const std::string_view text = peek().text;
  if (accept("-") || accept("+")) return make(Kind::binary, text, number(0), unary());
  if (accept("!")) return make(Kind::binary, "==", number(0), unary());
  if (accept("~")) return make(Kind::binary, "-", number(-1), unary());
  if (accept("*")) return make(Kind::index, "", unary(), number(0));
  if (accept("&")) return make(Kind::unary, "&", unary());
  if (accept("++") || accept("--")) return make(Kind::assign, text.substr(1), unary(), number(1));
  if (accept("sizeof")) {
    const auto type = nested(take_bracketed()).type_name();
    return number(type && type->bytes() > 0 ? static_cast<double>(type->bytes()) : 4);
  }
  if (text == "(" && starts_type(1)) {
    const std::size_t open = at_;
    if (auto type = nested(take_bracketed()).type_name()) return cast(std::move(*type), unary());
    at_ = open;
  }
  return postfix(primary());
}

Node Parser::postfix(Node operand) {
  for (;;) {
    const std::string_view text = peek().text;
    if (accept("[")) {
      operand = make(Kind::index, "", std::move(operand), expression());
      expect("]");
    } else if (accept("++") || accept("--")) {
      operand = make(Kind::postfix, text.substr(1), std::move(operand), number(1));
    } else if (accept("->")) {
      operand = make(Kind::member, take().text, make(Kind::index, "", std::move(operand), number(0)));
    } else if (accept(".")) {
      const std::string& member = take().text;
      operand = operand.kind == Kind::name ? leaf(Kind::name, operand.text + '.' + member)
                                           : make(Kind::member, member, std::move(operand));
    } else if (text == "(") {
      operand = with_arguments(leaf(Kind::call, operand.text));
    } else {
      return operand;
    }
  }
}

Node Parser::with_arguments(Node node) {
  const std::string_view closer = take() == "(" ? ")" : "}";
  while (!accept(closer)) {
    adopt(node, assignment());
    if (peek() != closer) expect(",");
  }
  return node;
}

Node Parser::primary() {
  if (peek() == "{") return with_arguments(leaf(Kind::list));
  if (peek() == "(") return bracketed_expression();
  if (peek().is_word() || peek() == "::") return named();
  const Token& token = take();
  if (token.kind == Token::Kind::quoted) {
    while (peek().kind == Token::Kind::quoted) take();
    return number(token.text.size() == 3 ? token.text[1] : 0);
  }
  if (token.kind != Token::Kind::number) throw Lost{};
  const auto [value, scalar] = number_from(token.text);
  return number(value, scalar);
}

Node Parser::named() {
  accept("::");
  std::string_view name = take().text;
  while (accept("::")) name = take().text;
  if (is_one_of(name, "true false NULL nullptr")) return number(name == "true");
  if (is_one_of(name, "static_cast reinterpret_cast const_cast")) {
    Type type = nested(take_bracketed()).type_name().value_or(Type{});
    return cast(std::move(type), bracketed_expression());
  }
  if (peek() == "<") {
    const TokenSpan window = tokens_.subspan(at_, std::min<std::size_t>(tokens_.size() - at_, 32));
    const std::size_t close = closer_of(window, 0);
    const bool is_condition =
        std::ranges::any_of(window.first(close), [](auto& t) { return is_one_of(t.text, "&& || ?"); });
    if (close < window.size() && window[close] == ">" && peek(close + 1) == "(" && !is_condition) at_ += close + 1;
  }
  if (peek() == "(") {
    if (auto type = known_type(name); type && !type->fields) return cast(std::move(*type), bracketed_expression());
  }
  return leaf(Kind::name, name);
}

Node Parser::bracketed_expression() {
  expect("(");
  Node inner = expression();
  expect(")");
  return inner;
}

}  // namespace haloconv::sweep
