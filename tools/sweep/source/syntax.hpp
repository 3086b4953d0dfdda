#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sweep/source/types.hpp"

namespace haloconv::sweep {

enum class Storage : std::uint8_t { local, global, constant, shared, dynamic_shared };

// An expression or a statement of device code.
struct Node {
  enum class Kind : std::uint8_t {
    nothing,
    unread,  // A statement that the parser could not follow.
    number,
    name,  // A member of a plain variable is one name, as in "threadIdx.x".
    unary,
    binary,
    assign,   // `key` is the operator that it applies first, if any.
    postfix,  // An assignment that gives the earlier value.
    choice,   // Both `if` and `?:`: condition, then, else.
    call,
    index,
    member,
    cast,
    list,
    declare,  // Its child, if any, is the first value.
    sequence,
    block,  // A sequence with a scope.
    loop,   // Condition, step, body.
    cases,  // A switch: subject, body.
    label,  // A case, or the default if it has no child.
    jump,   // return, break or continue.
  };

  Kind kind = Kind::nothing;
  std::string text;
  std::uint64_t key = 0;  // The hash of the name or operator.
  int line = 0;
  double number = 0;
  Type type;
  Storage storage = Storage::local;
  int height = 1;
  std::vector<Node> children;
};

struct Function {
  std::vector<Node> parameters;
  Node body;
};

// What the declarations read so far have named. Namespaces are ignored.
struct Scope {
  std::map<std::string, Type, std::less<>> types;
  std::map<std::string, double, std::less<>> constants;
};

// C's binary operators. Numbers are doubles, which hold every address and size exactly.
double apply(std::uint64_t operation, double a, double b, bool is_real);
bool is_comparison(std::uint64_t operation);

std::optional<double> fold_constant(const Node& node, const Scope& scope);

}  // namespace haloconv::sweep
