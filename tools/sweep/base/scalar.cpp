#include "sweep/base/scalar.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

struct ScalarFacts {
  std::string_view name;
  int bytes;
  std::string_view spellings;
};

constexpr std::array<ScalarFacts, 14> kScalars = {{
    {"unknown", 0, ""},
    {"bool", 1, "bool"},
    {"int8", 1, "char"},
    {"uint8", 1, "uchar"},
    {"int16", 2, "short"},
    {"uint16", 2, "ushort"},
    {"int32", 4, "int"},
    {"uint32", 4, "uint"},
    {"int64", 8, "long longlong ptrdiff_t clock_t"},
    {"uint64", 8, "ulong ulonglong size_t"},
    {"half", 2, "half __half"},
    {"bfloat16", 2, "nv_bfloat16 __nv_bfloat16"},
    {"float", 4, "float"},
    {"double", 8, "double"},
}};

std::uint64_t half_bits(double number) {
  const double size = std::min(std::abs(number), 65504.0);
  const int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
  const auto mantissa = static_cast<std::uint64_t>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return (number < 0 ? 0x8000 : 0) + (static_cast<std::uint64_t>(exponent + 14) << 10) + mantissa;
}

}  // namespace

int size_of(Scalar scalar) { return kScalars[static_cast<int>(scalar)].bytes; }
std::string_view name_of(Scalar scalar) { return kScalars[static_cast<int>(scalar)].name; }

std::string encode(Scalar scalar, double number) {
  const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(number));
  std::uint64_t bits = 0;
  switch (scalar) {
    case Scalar::f64: bits = std::bit_cast<std::uint64_t>(number); break;
    case Scalar::f32: bits = single; break;
    case Scalar::bf16: bits = (single + 0x7fff + (single >> 16 & 1)) >> 16; break;
    case Scalar::f16: bits = half_bits(number); break;
    default: bits = static_cast<std::int64_t>(std::clamp(number, -0x1p62, 0x1p62));
  }
  return {reinterpret_cast<const char*>(&bits), static_cast<std::size_t>(size_of(scalar))};
}

double decode(Scalar scalar, const char* bytes) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes, size_of(scalar));
  switch (scalar) {
    case Scalar::f64: return std::bit_cast<double>(bits);
    case Scalar::f32: return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case Scalar::bf16: return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16));
    case Scalar::f16: {
      const int exponent = static_cast<int>(bits >> 10 & 31);
      const double size = std::ldexp((bits & 1023) + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
      return bits >> 15 != 0 ? -size : size;
    }
    case Scalar::i8: return static_cast<std::int8_t>(bits);
    case Scalar::i16: return static_cast<std::int16_t>(bits);
    case Scalar::i32: return static_cast<std::int32_t>(bits);
    case Scalar::i64: return static_cast<double>(static_cast<std::int64_t>(bits));
    default: return static_cast<double>(bits);
  }
}

Scalar scalar_named(std::string_view name) {
  for (std::size_t index = 1; index < kScalars.size(); ++index) {
    if (name == kScalars[index].name || is_one_of(name, kScalars[index].spellings)) return static_cast<Scalar>(index);
  }
  return Scalar::unknown;
}

}  // namespace haloconv::sweep
