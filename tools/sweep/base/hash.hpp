#pragma once

#include <cstdint>
#include <string_view>

#include "core/hash.hpp"

namespace haloconv::sweep {

constexpr std::uint64_t hash_of(std::string_view text, std::uint64_t hash = core::kFnvBasis) {
  return core::fnv1a(text, hash);
}

// Lets a switch choose by a word's hash.
constexpr std::uint64_t operator""_key(const char* text, std::size_t size) { return hash_of({text, size}); }

constexpr std::uint64_t scramble(std::uint64_t x) { return core::split_mix(x); }

// Whether `word` is one of the space-separated `words`.
constexpr bool is_one_of(std::string_view word, std::string_view words) {
  if (word.empty()) return false;
  for (auto at = words.find(word); at != std::string_view::npos; at = words.find(word, at + 1)) {
    const auto end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' ')) return true;
  }
  return false;
}

}  // namespace haloconv::sweep
