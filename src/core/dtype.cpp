#include "core/dtype.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/error.hpp"
#include "core/text.hpp"

namespace haloconv::core {
namespace {

constexpr std::array<std::string_view, 7> kNames{"f16", "bf16", "tf32", "f32", "f64", "e4m3", "i64"};

// Works on the bits: going through float would round twice, and would obey a flush-to-zero mode.
template <int FractionBits>
std::uint16_t narrow(double value) {
  constexpr int kExponentBits = 15 - FractionBits;
  constexpr int kLeastExponent = 2 - (1 << (kExponentBits - 1));
  constexpr std::uint64_t kInfinity = ((1U << kExponentBits) - 1) << FractionBits;
  constexpr std::uint64_t kLeadingOne = std::uint64_t{1} << 52;

  const auto bits = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t sign = bits >> 63 << 15;
  const int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023;
  const std::uint64_t fraction = bits % kLeadingOne;
  if (exponent == 1024 && fraction != 0) return sign | kInfinity | 1U << (FractionBits - 1);

  const int dropped = 52 - FractionBits + std::max(kLeastExponent - exponent, 0);
  if (dropped > 53) return sign;
  const std::uint64_t significand = kLeadingOne + fraction;
  const std::uint64_t odd = significand >> dropped & 1;
  const std::uint64_t rounded = (significand + (std::uint64_t{1} << (dropped - 1)) - 1 + odd) >> dropped;
  // The leading one, and any carry from rounding, add themselves to the exponent.
  const auto binade = static_cast<std::uint64_t>(std::max(exponent - kLeastExponent, 0));
  return sign | std::min((binade << FractionBits) + rounded, kInfinity);
}

template <class Element>
Element load(const void* base, Index offset) {
  Element value;
  std::memcpy(&value, static_cast<const char*>(base) + offset * Index{sizeof value}, sizeof value);
  return value;
}

template <class Element>
void store(void* base, Index offset, Element value) {
  std::memcpy(static_cast<char*>(base) + offset * Index{sizeof value}, &value, sizeof value);
}

}  // namespace

std::string_view name(DType type) { return kNames.at(static_cast<std::size_t>(type)); }

DType parse_dtype(std::string_view text) {
  const auto* found = std::ranges::find(kNames, lower_case(trim(text)));
  if (found == kNames.end() || *found == name(DType::i64))
    refuse("dtype is {}: it must be f16, bf16, tf32, f32 or f64", quote(text));
  if (*found == name(DType::e4m3))
    refuse("dtype is e4m3, but it is the type of the output: for operands in e4m3, add fp8=tensor or fp8=channel");
  return static_cast<DType>(found - kNames.begin());
}

float f16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t exponent = bits >> 10 & 0x1fU;
  const std::uint32_t fraction = bits & 0x3ffU;
  const std::uint32_t magnitude = exponent == 0 ? std::bit_cast<std::uint32_t>(static_cast<float>(fraction) * 0x1p-24F)
                                                : (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
  return std::bit_cast<float>(sign | magnitude);
}

float bf16_to_float(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

std::uint16_t to_f16(double value) { return narrow<10>(value); }
std::uint16_t to_bf16(double value) { return narrow<7>(value); }

float e4m3_to_float(std::uint8_t bits) {
  const float sign = (bits & 0x80) != 0 ? -1 : 1;
  if ((bits & 0x7f) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  // Its fields are f16's top ones, with a bias that is less by 8.
  return sign * f16_to_float((bits & 0x7f) << 7) * 0x1p8F;
}

std::uint8_t to_e4m3(double value) {
  constexpr double kLargest = 448;
  constexpr int kLeastExponent = -6, kFractionBits = 3;
  if (std::isnan(value)) return 0x7f;
  const double size = std::min(std::abs(value), kLargest);
  const int exponent = std::ilogb(std::max(size, std::ldexp(1.0, kLeastExponent)));
  const double steps = std::ldexp(size, kFractionBits - exponent), below = std::floor(steps);
  const int whole = static_cast<int>(below),
            up = steps - below > 0.5 || (steps - below == 0.5 && whole % 2 == 1) ? 1 : 0;
  return (std::signbit(value) ? 0x80 : 0) + ((exponent - kLeastExponent) << kFractionBits) + whole + up;
}

double load_element(DType type, const void* base, Index offset) {
  switch (type) {
    case DType::f16: return f16_to_float(load<std::uint16_t>(base, offset));
    case DType::bf16: return bf16_to_float(load<std::uint16_t>(base, offset));
    case DType::i64: return static_cast<double>(load<std::int64_t>(base, offset));
    case DType::e4m3: return e4m3_to_float(load<std::uint8_t>(base, offset));
    case DType::f64: return load<double>(base, offset);
    default: return load<float>(base, offset);
  }
}

void store_element(DType type, void* base, Index offset, double value) {
  switch (type) {
    case DType::f16: return store(base, offset, to_f16(value));
    case DType::bf16: return store(base, offset, to_bf16(value));
    case DType::i64: return store(base, offset, static_cast<std::int64_t>(value));
    case DType::e4m3: return store(base, offset, to_e4m3(value));
    case DType::f64: return store(base, offset, value);
    default: return store(base, offset, static_cast<float>(value));
  }
}

double rounded(DType type, double value) {
  double element = 0;
  store_element(type, &element, 0, value);
  return load_element(type, &element, 0);
}

}  // namespace haloconv::core
