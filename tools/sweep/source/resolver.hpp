#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>

#include "sweep/source/declarations.hpp"

namespace haloconv::sweep {

// The compiler instantiates no host function that has an error, and without the host's headers most have one. So this
// follows a launch's names by their spelling: to local constants and aliases, and to the arguments of the templates
// around it, as their first user gives them.
class Resolver {
 public:
  // `is_global` tells the words that mean the same outside a function.
  Resolver(const Text& text, const Outline& outline, std::function<bool(const std::string&)> is_global);

  // The tokens with only such words left. Nothing if one cannot be replaced.
  std::optional<std::string> spell(Range range, int depth = 0) const;

 private:
  const Declaration* declaration_at(std::size_t token) const;
  std::optional<Range> local_definition(std::size_t word, const Declaration& around) const;
  // Of a template's parameter: what each user gives, and then its default. Nothing for any other word.
  std::optional<std::vector<Range>> arguments_for(std::size_t word, const Declaration& around) const;
  std::optional<std::string> spell_word(std::size_t word, int depth) const;

  const Text& text_;
  const std::vector<Token>& tokens_;
  const Outline& outline_;
  std::function<bool(const std::string&)> is_global_;
  std::unordered_map<std::string_view, std::vector<std::size_t>> templates_;  // The words that a < follows.
  mutable int steps_ = 0;
};

}  // namespace haloconv::sweep
