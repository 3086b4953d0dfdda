#include "sweep/base/hash.hpp"
#include "sweep/base/nesting.hpp"
#include "sweep/source/parser.hpp"

namespace haloconv::sweep {

using Kind = Node::Kind;

Node Parser::statements() {
  Node block = leaf(Kind::block);
  while (at_ < tokens_.size()) adopt(block, statement_or_unread());
  return block;
}

Node Parser::statement_or_unread() {
  const std::size_t start = at_;
  try {
    Node node = statement();
    if (node.height < Nesting::kLimit) return node;
  } catch (const Lost&) {
    for (at_ = start; at_ < tokens_.size();) {
      const Token& token = tokens_[at_];
      at_ = std::min(tokens_.size(), (is_one_of(token.text, "( [ {") ? closer_of(tokens_, at_) : at_) + 1);
      if (token == ";" || token == "{") break;
    }
  }
  return leaf(Kind::unread);
}

Node Parser::statement() {
  const Nesting nesting(depth_);
  while (peek().kind == Token::Kind::pragma) take();
  const std::string_view word = peek().text;
  if (accept(";")) return {};
  if (word == "{") return nested(take_bracketed()).statements();
  if (is_one_of(word, "for while do")) return loop();
  if (accept("if")) {
    accept("constexpr");
    Node condition = bracketed_expression();
    Node then = statement();
    return make(Kind::choice, "", std::move(condition), std::move(then), accept("else") ? statement() : Node{});
  }
  if (accept("switch")) {
    Node subject = bracketed_expression();
    return make(Kind::cases, "", std::move(subject), statement());
  }
  if (accept("case") || accept("default")) {
    Node label = word == "case" ? make(Kind::label, "", binary(0)) : leaf(Kind::label);
    expect(":");
    return label;
  }
  Node node;
  if (accept("return") || accept("break") || accept("continue")) {
    node = make(Kind::jump, word, peek() == ";" ? Node{} : expression());
  } else if (word == "using" && peek(2) == "=") {
    const std::string& name = peek(1).text;
    at_ += 3;
    scope_.types[name] = declarator(specifiers()).type;
  } else {
    node = starts_declaration() ? declaration() : expression();
  }
  expect(";");
  return node;
}

Node Parser::loop() {
  if (accept("do")) {
    Node body = statement();
    expect("while");
    return make(Kind::loop, "do", bracketed_expression(), Node{}, std::move(body));
  }
  if (accept("while")) {
    Node condition = bracketed_expression();
    return make(Kind::loop, "", std::move(condition), Node{}, statement());
  }
  take();
  expect("(");
  Node start = statement();
  Node condition = peek() == ";" ? number(1) : expression();
  expect(";");
  Node step = peek() == ")" ? Node{} : expression();
  expect(")");
  return make(Kind::block, "", std::move(start),
              make(Kind::loop, "", std::move(condition), std::move(step), statement()));
}

Function Parser::function() {
  Function function;
  try {
    for (const TokenSpan tokens : split_at_commas(take_bracketed())) {
      if (tokens.size() == 1 && tokens[0] == "void") continue;
      Parser parser = nested(tokens);
      Node& parameter = function.parameters.emplace_back(leaf(Kind::declare, spell(tokens)));
      try {
        parameter = parser.declarator(parser.specifiers());
      } catch (const Lost&) {
        continue;
      }
      if (parameter.type.extents.empty()) continue;
      parameter.type.extents.erase(parameter.type.extents.begin());
      ++parameter.type.pointers;
    }
    while (peek() != "{") take();
    function.body = nested(take_bracketed()).statements();
  } catch (const Lost&) {
    function.body = leaf(Kind::unread);
  }
  return function;
}

}  // namespace haloconv::sweep
