#include "formats/text.hpp"

#include <algorithm>
#include <optional>

#include "formats/limits.hpp"
#include "platform/system.hpp"

namespace haloconv::formats {
namespace {

using namespace std::string_view_literals;

[[noreturn]] void refuse_binary(std::string_view bytes) {
  constexpr std::size_t kShown = 12;
  if (bytes.starts_with("PK") || bytes.starts_with("\xd0\xcf")) {
    core::refuse("it is a spreadsheet or an archive: save it as CSV");
  }
  if (bytes.starts_with("\x1f\x8b")) core::refuse("it is compressed with gzip: unpack it");
  if (const auto zero = bytes.find('\0'); zero != std::string_view::npos && zero > kShown) {
    core::refuse("it is not text: line {} has a zero byte", std::count(bytes.begin(), bytes.begin() + zero, '\n') + 1);
  }
  core::refuse("it is not text in UTF-8, UTF-16 or Windows-1252: it starts with {}",
               core::quote(bytes.substr(0, kShown)));
}

// The length of the terminal colour code that `text` starts with, or 0. Captured logs have them.
std::size_t colour_code_length(std::string_view text) {
  if (!text.starts_with("\x1b[")) return 0;
  const auto end = text.find_first_not_of("0123456789;", 2);
  return end != std::string_view::npos && text[end] == 'm' ? end + 1 : 0;
}

void simplify(std::string& text) {
  // Line ends; no-break and thin spaces; the byte-order mark and the zero-width space; DOS's end of file.
  constexpr std::pair<std::string_view, std::string_view> kChanges[] = {
      {"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"},   {"\u00a0", " "}, {"\u202f", " "},
      {"\u2009", " "},  {"\ufeff", ""}, {"\u200b", ""}, {"\x1a", ""}};
  std::size_t kept = 0;
  for (std::string_view rest = text; !rest.empty();) {
    std::pair<std::string_view, std::string_view> change(rest.substr(0, 1), rest.substr(0, 1));
    if (rest[0] < ' ' || rest[0] > '~') {
      const auto* found = std::find_if(std::begin(kChanges), std::end(kChanges),
                                       [&](const auto& each) { return rest.starts_with(each.first); });
      if (found != std::end(kChanges)) change = *found;
      if (const auto length = colour_code_length(rest)) change = {rest.substr(0, length), ""};
    }
    if (!change.second.empty()) text[kept++] = change.second[0];
    rest.remove_prefix(change.first.size());
  }
  text.resize(kept);
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  // The first in which it is valid. Any bytes pass as UTF-16, but every problem has a digit.
  const bool is_wide = contains(bytes, "\0"sv);
  for (const char* encoding : is_wide ? std::array{"UTF-16", "UTF-16BE"} : std::array{"UTF-8", "CP1252"}) {
    std::optional<std::string> text = platform::to_utf8(bytes, encoding);
    if (!text || (is_wide && (contains(*text, "\0"sv) || text->find_first_of("0123456789") == std::string::npos)))
      continue;
    simplify(*text);
    return std::move(*text);
  }
  refuse_binary(bytes);
}

bool Lines::next() {
  if (rest_.empty()) return false;
  ++number_;
  line_ = rest_.substr(0, rest_.find('\n'));
  rest_.remove_prefix(std::min(line_.size() + 1, rest_.size()));
  if (std::ssize(line_) > kMostLineBytes) {
    core::refuse("the line has {} bytes: the limit is {}", line_.size(), core::readable_bytes(kMostLineBytes));
  }
  return true;
}

bool Lines::next_with_content() {
  while (next()) {
    const std::string_view content = core::trim(line_);
    if (!content.empty() && content[0] != '#') return true;
  }
  return false;
}

std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words;
  bool quoted = false, in_word = false;
  for (const char character : line) {
    if (!quoted && (character == ' ' || character == '\t')) {
      in_word = false;
      continue;
    }
    if (!in_word && character == '#') break;
    if (!in_word) words.emplace_back();
    in_word = true;
    if (character == '"') {
      quoted = !quoted;
    } else {
      words.back() += character;
    }
  }
  if (quoted) core::refuse("the quotation mark in {} is never closed", core::quote(words.back()));
  return words;
}

}  // namespace haloconv::formats
