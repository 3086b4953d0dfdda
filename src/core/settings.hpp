#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/integers.hpp"

namespace haloconv::core {

struct Setting {
  std::string key, value;
};

// Of key=value words.
std::vector<Setting> settings_of(std::string_view line);

// Settings with known, distinct keys, read by type. The settings must outlive it.
class Values {
 public:
  // `keys` are separated by spaces.
  Values(const std::vector<Setting>& settings, std::string_view keys);

  bool has(std::string_view key) const { return values_.contains(key); }
  std::string_view text(std::string_view key, std::string_view otherwise = {}) const;
  Index integer(std::string_view key, Index otherwise) const;
  double real(std::string_view key, double otherwise) const;
  // Whether the value is `other`, as opposed to `usual`, which is the default.
  bool picks(std::string_view key, std::string_view usual, std::string_view other) const;
  bool flag(std::string_view key) const;
  // Integers joined by x; none if the key is absent.
  std::vector<Index> list(std::string_view key) const;

 private:
  std::map<std::string, std::string_view, std::less<>> values_;
};

// The place of `word` among `names`, in either case. Refuses any other word, naming `key`.
int parse_word(std::string_view key, std::string_view word, std::span<const std::string_view> names);

}  // namespace haloconv::core
