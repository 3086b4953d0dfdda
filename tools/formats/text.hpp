#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace haloconv::formats {

// From UTF-8, UTF-16 or Windows-1252 to UTF-8, with plain spaces, \n ending each line, and no byte-order mark or colour
// codes. Refuses a binary file.
std::string decode_text(std::string_view bytes);

// A cursor over the lines of a text, whose position goes into error messages.
class Lines {
 public:
  explicit Lines(std::string_view text) : rest_(text) {}

  // False at the end. Refuses a line that is too long.
  bool next();
  // The same, skipping lines that are blank or start with #.
  bool next_with_content();

  std::string_view text() const { return line_; }
  core::Index number() const { return number_; }
  // Makes an earlier line the one that an error names.
  void blame(core::Index number) { number_ = number; }

 private:
  std::string_view rest_, line_;
  core::Index number_ = 0;
};

// Splits at blanks outside double quotes, which are dropped, and stops at a word that starts with #.
std::vector<std::string> words_of(std::string_view line);

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Puts where() in front of the message of any error that `action` throws.
template <class Action, class Where>
auto locate_errors(const Action& action, const Where& where) {
  try {
    return action();
  } catch (const core::Error& error) {
    throw core::Error(error.failure(), std::string(where()) + ": " + error.what());
  }
}

}  // namespace haloconv::formats
