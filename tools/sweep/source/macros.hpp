#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "sweep/source/lexer.hpp"

namespace haloconv::sweep {

class Macros {
 public:
  // `definition` is what follows #define.
  void define(TokenSpan definition);
  // The macro is expanded in code, but conditions still see it as undefined.
  void assume(TokenSpan definition);
  void undefine(const std::string& name) { macros_.erase(name); }
  bool is_defined(const std::string& name) const;

  // Refuses once all expansions together have made too many tokens.
  Tokens expand(TokenSpan text);

 private:
  struct Macro {
    bool takes_arguments = false;
    bool is_variadic = false;
    bool is_assumed = false;
    bool is_expanding = false;
    std::vector<std::string> parameters;
    Tokens body;
  };

  void pay(std::size_t tokens);
  void drop_ends_of_macros(Tokens& pending);
  std::vector<Tokens> take_arguments(const Macro& macro, Tokens& pending);
  Tokens substitute(const Macro& macro, const std::vector<Tokens>& arguments);

  std::unordered_map<std::string, Macro> macros_;
  std::size_t tokens_made_ = 0;
  int depth_ = 0;
};

}  // namespace haloconv::sweep
