#pragma once

#include <cstdint>
#include <string_view>

namespace haloconv::sweep {

// FNV-1a. Results files store these values, so the function must never change.
constexpr std::uint64_t hash_of(std::string_view text, std::uint64_t hash = 0xcbf29ce484222325) {
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

// Lets a switch choose by a word's hash.
constexpr std::uint64_t operator""_key(const char* text, std::size_t size) { return hash_of({text, size}); }

// SplitMix64's finaliser: random bits that are the same with every standard library.
constexpr std::uint64_t scramble(std::uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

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
