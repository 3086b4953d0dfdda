#pragma once

#include <cstdint>
#include <type_traits>

// Cache entries and results files store these values, so the functions must never change.
namespace haloconv::core {

inline constexpr std::uint64_t kFnvBasis = 0xcbf29ce484222325, kFnvPrime = 0x100000001b3;

// FNV-1a, of 64 bits unless it is given wider constants. Each element of the range is one step.
template <class Word = std::uint64_t, class Range>
constexpr Word fnv1a(const Range& units, Word hash = kFnvBasis, Word prime = kFnvPrime) {
  for (const auto unit : units) hash = (hash ^ static_cast<std::make_unsigned_t<decltype(unit)>>(unit)) * prime;
  return hash;
}

inline constexpr std::uint64_t kSplitMixStep = 0x9e3779b97f4a7c15;

// SplitMix64's next output from a state: random bits that are the same with every standard library.
constexpr std::uint64_t split_mix(std::uint64_t state) {
  state += kSplitMixStep;
  state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
  state = (state ^ (state >> 27)) * 0x94d049bb133111eb;
  return state ^ (state >> 31);
}

// Its output after so many steps from zero, so that data does not depend on the order in which it is made.
constexpr std::uint64_t scramble(std::uint64_t counter) { return split_mix(counter * kSplitMixStep); }

}  // namespace haloconv::core
