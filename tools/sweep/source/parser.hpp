#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "sweep/source/lexer.hpp"
#include "sweep/source/syntax.hpp"

namespace haloconv::sweep {

// A word such as __launch_bounds__, whose brackets are not a function's parameters.
bool is_attribute(std::string_view word);
bool is_arithmetic_word(std::string_view word);

// Reads the C-like part of C++ that kernels are mostly written in. It only informs guesses about a launch, and the
// compiler has the last word, so what it cannot follow becomes an `unread` statement and never an error.
class Parser {
 public:
  Parser(TokenSpan tokens, Scope& scope) : tokens_(tokens), scope_(scope) {}

  // Each of these reads all of the tokens.
  Node statements();
  std::optional<double> constant();
  std::optional<Type> type_name();
  // From the bracket that opens the parameters. A parameter that cannot be read has an unknown type.
  Function function();

 private:
  struct Lost {};
  struct Specifiers {
    Type type;
    Storage storage = Storage::local;
    bool is_typedef = false;
  };

  const Token& peek(std::size_t ahead = 0) const;
  const Token& take();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  TokenSpan take_bracketed();
  Parser nested(TokenSpan tokens) const;
  Node leaf(Node::Kind kind, std::string_view text = {}) const;
  static void adopt(Node& parent, Node child);
  Node number(double value, Scalar scalar = Scalar::i32) const;

  template <class... Children>
  Node make(Node::Kind kind, std::string_view text, Children&&... children) const {
    Node node = leaf(kind, text);
    (adopt(node, std::forward<Children>(children)), ...);
    return node;
  }

  Node expression();
  Node assignment();
  Node binary(int lowest_precedence);
  Node unary();
  Node postfix(Node operand);
  Node primary();
  Node named();
  Node with_arguments(Node node);
  Node cast(Type type, Node operand) const;

  Node statement();
  Node statement_or_unread();
  Node loop();
  Node bracketed_expression();

  std::optional<Type> known_type(std::string_view name) const;
  bool starts_type(std::size_t ahead) const;
  bool starts_declaration() const;
  Specifiers specifiers();
  Type arithmetic_type();
  Type named_type();
  Type record();
  Type enumeration(TokenSpan body, Type type);
  Node declarator(const Specifiers& specifiers);
  Node declaration();

  TokenSpan tokens_;
  Scope& scope_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace haloconv::sweep
