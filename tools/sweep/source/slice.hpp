#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "sweep/source/declarations.hpp"
#include "sweep/source/kernel.hpp"

namespace haloconv::sweep {

// Cuts kernels out of a text, each with the declarations and macros that it mentions. Host code stays behind, so its
// errors and its missing headers do no harm.
class Slicer {
 public:
  Slicer(const Text& text, const Outline& outline, std::vector<std::string> file_names);

  // Whether a macro or a declaration for the device has this name.
  bool knows(const std::string& word) const { return by_name_.contains(word) || macros_.contains(word); }
  // Fills in the source, and what is counted from it. `kernel.expression` is set.
  void cut_out(std::size_t own, Kernel& kernel);

 private:
  using Words = std::set<std::string, std::less<>>;
  struct Mentions {
    Words words;
    Words locals;  // Those that only name something inside it.
  };
  struct Selection {
    std::map<std::size_t, const Declaration*> pieces;  // By first token. Null for a directive.
    Words words;
  };

  const Mentions& mentions_of(const Declaration& declaration);
  Selection needed_by(const Declaration& own, const std::string& expression);
  std::vector<const Token*> tokens_of(std::size_t first, const Declaration* declaration) const;

  const Text& text_;
  const Outline& outline_;
  std::vector<std::string> file_names_;
  std::unordered_map<std::string, std::vector<const Declaration*>> by_name_;
  std::unordered_map<std::string, std::vector<std::size_t>> macros_;
  Words opened_{""};  // Namespaces whose names need no qualifier.
  std::unordered_map<const Declaration*, Mentions> mentions_;
};

}  // namespace haloconv::sweep
