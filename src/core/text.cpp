#include "core/text.hpp"

#include <charconv>

#include "core/error.hpp"

namespace haloconv::core {

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 80;
  std::string result = "'";
  for (const char character : text.substr(0, kLongest)) {
    const auto byte = static_cast<unsigned char>(character);
    result += byte < ' ' || byte > '~' ? fmt::format("\\x{:02x}", byte) : std::string(1, character);
  }
  return result + (text.size() > kLongest ? "...'" : "'");
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const auto first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& character : result) {
    if (character >= 'A' && character <= 'Z') character += 'a' - 'A';
  }
  return result;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (auto end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

Index parse_integer(std::string_view key, std::string_view text) {
  const std::string_view digits = trim(text);
  const char* const last = digits.data() + digits.size();
  Index value = 0;
  const auto [end, error] = std::from_chars(digits.data(), last, value);
  if (error == std::errc::result_out_of_range) refuse("{} is {}: it overflows 64 bits", key, quote(text));
  if (error != std::errc{} || end != last) refuse("{} is {}: it must be an integer", key, quote(text));
  return value;
}

std::string join_sizes(std::span<const Index> values) {
  std::string result;
  for (const Index value : values) result += fmt::format("{}{}", result.empty() ? "" : "x", value);
  return result;
}

std::string readable_bytes(double bytes) {
  constexpr std::array kUnits{"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

}  // namespace haloconv::core
