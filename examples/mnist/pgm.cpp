#include "pgm.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "bad_input.hpp"

namespace mnist {
namespace {

class Words {
 public:
  Words(std::string_view text, std::size_t start) : text_(text), at_(start) {}

  int number(std::string_view what, int least, int most) {
    for (skip_comment(); at_space(); skip_comment()) ++at_;
    if (at_ == text_.size()) refuse("line {}: the file ends where {} should be", line(), what);
    int value = 0;
    const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), value);
    at_ = end - text_.data();
    skip_comment();
    if (error != std::errc{} || (at_ < text_.size() && !at_space())) {
      refuse("line {}: {} must be a whole number from {} to {}", line(), what, least, most);
    }
    if (value < least || value > most) {
      refuse("line {}: {} is {}, but must be from {} to {}", line(), what, value, least, most);
    }
    return value;
  }

  // One space ends the header. Some programs on Windows write CR LF, which only the size can tell from data.
  std::string_view raster(std::size_t size) const {
    const std::string_view rest = text_.substr(at_);
    if (rest.starts_with("\r\n") && rest.size() == size + 2) return rest.substr(2);
    if (rest.size() <= size) {
      refuse("it is cut short: the pixels need {} bytes, and there are {}", size, rest.empty() ? 0 : rest.size() - 1);
    }
    return rest.substr(1, size);
  }

 private:
  bool at_space() const { return at_ < text_.size() && std::isspace(static_cast<unsigned char>(text_[at_])) != 0; }
  void skip_comment() {
    if (text_.substr(at_).starts_with('#')) at_ = std::min(text_.size(), text_.find_first_of("\r\n", at_));
  }
  std::ptrdiff_t line() const { return 1 + std::ranges::count(text_.substr(0, at_), '\n'); }

  std::string_view text_;
  std::size_t at_;
};

}  // namespace

Picture parse_pgm(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  const bool binary = bytes.starts_with("P5");
  if (!binary && !bytes.starts_with("P2")) refuse("it is not a PGM picture, which starts with P2 or P5");
  Words words(bytes, 2);
  Picture picture;
  picture.width = words.number("the width", 1, kMostPictureSide);
  picture.height = words.number("the height", 1, kMostPictureSide);
  const int white = words.number("the value of white", 1, 65535);
  const std::size_t count = static_cast<std::size_t>(picture.width) * picture.height, depth = white > 255 ? 2 : 1;
  const std::string_view raster = binary ? words.raster(count * depth) : std::string_view();
  for (std::size_t i = 0; i < count; ++i) {
    int shade = binary ? 0 : words.number("a pixel", 0, white);
    if (binary) {
      for (const unsigned char byte : raster.substr(i * depth, depth)) shade = shade << 8 | byte;
      if (shade > white) refuse("pixel {} is {}, but must be at most the value of white, {}", i, shade, white);
    }
    picture.pixels.push_back(static_cast<float>(shade) / white);
  }
  return picture;
}

}  // namespace mnist
