#include "core/settings.hpp"

#include <algorithm>
#include <charconv>

#include "core/error.hpp"
#include "core/text.hpp"

namespace haloconv::core {

std::vector<Setting> settings_of(std::string_view line) {
  std::vector<Setting> settings;
  for (line = trim(line); !line.empty();) {
    const std::string_view word = line.substr(0, line.find_first_of(" \t\r\n"));
    const auto equals = word.find('=');
    if (equals == std::string_view::npos) refuse("the word {} has no value: a problem is key=value words", quote(word));
    settings.push_back({std::string(word.substr(0, equals)), std::string(word.substr(equals + 1))});
    line = trim(line.substr(word.size()));
  }
  return settings;
}

Values::Values(const std::vector<Setting>& settings, std::string_view keys) {
  const auto known = split(keys, ' ');
  for (const Setting& setting : settings) {
    const std::string key = lower_case(trim(setting.key));
    if (std::ranges::count(known, key) == 0) refuse("unknown key {}: the keys are {}", quote(setting.key), keys);
    const auto [earlier, is_new] = values_.emplace(key, trim(setting.value));
    if (!is_new)
      refuse("{} is {} and {}: a key may appear only once", key, quote(earlier->second), quote(setting.value));
  }
}

std::string_view Values::text(std::string_view key, std::string_view otherwise) const {
  const auto found = values_.find(key);
  return found == values_.end() ? otherwise : found->second;
}

Index Values::integer(std::string_view key, Index otherwise) const {
  return has(key) ? parse_integer(key, text(key)) : otherwise;
}

double Values::real(std::string_view key, double otherwise) const {
  if (!has(key)) return otherwise;
  const std::string_view digits = text(key);
  const char* const last = digits.data() + digits.size();
  double value = 0;
  const auto [end, error] = std::from_chars(digits.data(), last, value);
  if (error != std::errc{} || end != last) refuse("{} is {}: it must be a number that f64 holds", key, quote(digits));
  return value;
}

bool Values::picks(std::string_view key, std::string_view usual, std::string_view other) const {
  return parse_word(key, text(key, usual), std::array{usual, other}) == 1;
}

bool Values::flag(std::string_view key) const {
  const std::string value = lower_case(text(key));
  return value != "false" && (value == "true" || picks(key, "0", "1"));
}

std::vector<Index> Values::list(std::string_view key) const {
  if (!has(key)) return {};
  constexpr std::string_view kTimesSign = "\xc3\x97";
  std::string value = lower_case(text(key));
  if (value.size() > 200) refuse("{} is {}: it must be at most 5 integers joined by x", key, quote(value));
  for (auto at = value.find(kTimesSign); at != std::string::npos; at = value.find(kTimesSign)) {
    value.replace(at, kTimesSign.size(), 1, 'x');
  }
  const auto parts = split(value, 'x');
  const std::string subject = parts.size() == 1 ? std::string(key) : fmt::format("an axis of {}={}", key, quote(value));
  std::vector<Index> numbers(parts.size());
  std::ranges::transform(parts, numbers.begin(), [&](std::string_view part) { return parse_integer(subject, part); });
  return numbers;
}

int parse_word(std::string_view key, std::string_view word, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, lower_case(trim(word)));
  if (found != names.end()) return static_cast<int>(found - names.begin());
  std::string choices(names.front());
  for (std::size_t i = 1; i < names.size(); ++i) {
    choices += fmt::format("{}{}", i + 1 < names.size() ? ", " : " or ", names[i]);
  }
  refuse("{} is {}: it must be {}", key, quote(word), choices);
}

}  // namespace haloconv::core
