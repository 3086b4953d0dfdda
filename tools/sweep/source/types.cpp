#include "sweep/source/types.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

struct ScalarFacts {
  std::string_view name;
  int bytes;
  std::string_view spellings;  // Each also names vectors when followed by 1 to 4.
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

constexpr std::int64_t kLargestObject = std::int64_t{1} << 30;

Type vector_type(Scalar scalar, int lanes) {
  std::vector<Field> fields;
  fields.reserve(lanes);
  for (int lane = 0; lane < lanes; ++lane) fields.push_back({std::string(1, "xyzw"[lane]), scalar_type(scalar)});
  return struct_type(std::move(fields), lanes == 3 ? 1 : std::min(16, lanes * size_of(scalar)), false);
}

Type opaque_words(std::int64_t bytes) {
  Type words = scalar_type(Scalar::u32);
  words.extents = {bytes / 4};
  return struct_type({{"state", words}}, 8, false);
}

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

std::int64_t Type::bytes() const {
  std::int64_t total = element_bytes();
  for (const std::int64_t extent : extents) total = std::min(total * std::min(extent, kLargestObject), kLargestObject);
  return total;
}

Type scalar_type(Scalar scalar) { return {scalar, size_of(scalar), std::max(1, size_of(scalar))}; }

Type struct_type(std::vector<Field> fields, int alignment, bool is_union) {
  const auto round_up = [](std::int64_t bytes, int to) { return (bytes + to - 1) / to * to; };
  Type type{.alignment = alignment};
  std::int64_t end = 0;
  for (Field& field : fields) {
    if (field.type.bytes() == 0) return {};
    const int needed = field.type.pointers > 0 ? 8 : field.type.alignment;
    field.offset = is_union ? 0 : round_up(end, needed);
    end = std::max(end, field.offset + field.type.bytes());
    type.alignment = std::max(type.alignment, needed);
    type.holds_pointers |= field.type.pointers > 0 || field.type.holds_pointers;
    // Small integers are harmless as numbers of any kind, so a mixed struct is filled with them.
    const bool is_mixed = type.scalar != Scalar::unknown && type.scalar != field.type.scalar;
    type.scalar = !is_mixed ? field.type.scalar : type.alignment >= 4 ? Scalar::u32 : Scalar::u8;
  }
  type.base_bytes = std::min(round_up(end, type.alignment), kLargestObject);
  type.fields = std::make_shared<const std::vector<Field>>(std::move(fields));
  return type;
}

std::optional<Type> builtin_type(std::string_view name) {
  if (name.size() < 3) return {};
  if (name == "dim3") return vector_type(Scalar::u32, 3);
  if (is_one_of(name, "cuComplex cuFloatComplex cufftComplex")) return vector_type(Scalar::f32, 2);
  if (is_one_of(name, "cuDoubleComplex cufftDoubleComplex")) return vector_type(Scalar::f64, 2);
  if (is_one_of(name, "curandState curandState_t curandStateXORWOW curandStateXORWOW_t")) return opaque_words(48);
  if (is_one_of(name, "curandStatePhilox4_32_10 curandStatePhilox4_32_10_t")) return opaque_words(64);
  const int lanes = name.back() - '0';
  const bool is_vector = lanes >= 1 && lanes <= 4;
  for (std::size_t index = 1; index < kScalars.size(); ++index) {
    if (!is_one_of(name.substr(0, name.size() - is_vector), kScalars[index].spellings)) continue;
    return is_vector ? vector_type(static_cast<Scalar>(index), lanes) : scalar_type(static_cast<Scalar>(index));
  }
  return {};
}

}  // namespace haloconv::sweep
