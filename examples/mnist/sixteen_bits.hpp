#pragma once

// C++20 has no 16-bit floating-point types. Narrowing rounds to nearest even.

#include <bit>
#include <cmath>
#include <cstdint>

namespace mnist {

inline float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

inline std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float from_f16(std::uint16_t bits) {
  const std::uint32_t shifted = (bits & 0x7fffU) << 13;
  const float magnitude =
      shifted >= 0x7c00U << 13 ? std::bit_cast<float>(shifted | 0x7f800000) : std::bit_cast<float>(shifted) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

inline std::uint16_t to_f16(float value) {
  const float magnitude = std::abs(value);
  const auto scaled = std::bit_cast<std::uint32_t>(magnitude * 0x1p-112F);
  std::uint32_t bits = (scaled + 0xfff + (scaled >> 13 & 1)) >> 13;
  if (magnitude < 0x1p-14F) bits = std::bit_cast<std::uint32_t>(magnitude + 0.5F) & 0x7ff;  // The sum rounds it.
  if (!(magnitude < 0x1p16F)) bits = std::isnan(value) ? 0x7e00 : 0x7c00;
  return bits | (std::signbit(value) ? 0x8000 : 0);
}

}  // namespace mnist
