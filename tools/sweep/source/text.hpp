#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "sweep/source/clang.hpp"

namespace haloconv::sweep {

struct Token {
  std::string text;  // A directive is one token.
  bool is_word = false;
  bool follows_space = false;
  int file = 0, line = 0;
  unsigned offset = 0;
  std::vector<std::string> words;  // Of a directive: "define", the macro's name, and so on.

  bool is_directive() const { return !words.empty(); }
  bool operator==(std::string_view other) const { return text == other; }
};

// Of tokens.
struct Range {
  std::size_t begin = 0, end = 0;
};

// A translation unit as one list of tokens: with its headers in place, and without the branches that the preprocessor
// did not take. Macros are not expanded.
class Text {
 public:
  struct DormantKernel {
    std::string name;
    int file = 0, line = 0;
    std::string condition;
  };

  Text(const clang::TranslationUnit& unit, const std::vector<std::string>& paths);

  // The first token from there on, or the number of tokens if the file is not part of the text.
  std::size_t index_of(const clang::Position& position) const;
  // One past the last token of that file before there. It differs from the above where a header lies between.
  std::size_t index_after(const clang::Position& position) const;
  // One past the bracket that closes the one at `open`, which may be an angle bracket.
  std::size_t after_closer(std::size_t open) const;
  std::vector<Range> split_at_commas(Range range) const;
  std::string spell(Range range) const;

  std::vector<Token> tokens;
  std::vector<clang::File> files;
  std::vector<std::string> missing_headers;
  // In the branches that are not taken.
  std::map<std::string, std::string> dormant_macros;
  std::vector<DormantKernel> dormant_kernels;

 private:
  void add_file(const clang::TranslationUnit& unit, clang::File file);

  std::map<std::pair<clang::File, unsigned>, clang::File> inclusions_;
  std::map<clang::File, std::vector<std::size_t>> indices_;
};

}  // namespace haloconv::sweep
