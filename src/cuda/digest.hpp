#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "core/hash.hpp"

namespace haloconv::cuda {

// 128-bit FNV-1a, as 32 hexadecimal digits. It guards against accidents, not against someone who can write the cache.
inline std::string digest(std::string_view bytes) {
  using Word = __uint128_t;
  constexpr Word kPrime = (Word{1} << 88) + 0x13b;
  constexpr Word kBasis = (Word{0x6c62272e07bb0142} << 64) + 0x62b821756295c58d;
  const Word hash = core::fnv1a(bytes, kBasis, kPrime);
  return fmt::format("{:016x}{:016x}", static_cast<std::uint64_t>(hash >> 64), static_cast<std::uint64_t>(hash));
}

}  // namespace haloconv::cuda
