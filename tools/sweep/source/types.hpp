#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace haloconv::sweep {

enum class Scalar : std::uint8_t { unknown, boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64 };

int size_of(Scalar scalar);
inline bool is_real(Scalar scalar) { return scalar >= Scalar::f16; }
std::string_view name_of(Scalar scalar);
// The bytes of a number as the device holds it.
std::string encode(Scalar scalar, double number);

struct Field;

// As much of a C++ type as it takes to lay out arguments and follow addresses.
struct Type {
  Scalar scalar = Scalar::unknown;  // For a struct, the kind that its bytes are filled and compared as.
  std::int64_t base_bytes = 0;      // Without pointers and extents. 0 if unknown.
  int alignment = 1;
  int pointers = 0;
  bool is_const = false;
  bool is_reference = false;
  bool is_enum = false;
  bool holds_pointers = false;
  std::vector<std::int64_t> extents;  // Of an array; 0 where not given.
  std::shared_ptr<const std::vector<Field>> fields;

  std::int64_t element_bytes() const { return pointers > 0 ? 8 : base_bytes; }
  std::int64_t bytes() const;
};

struct Field {
  std::string name;
  Type type;
  std::int64_t offset = 0;
};

Type scalar_type(Scalar scalar);
Type struct_type(std::vector<Field> fields, int alignment, bool is_union);
// The types that CUDA names with one word, such as size_t, float4, half and curandState.
std::optional<Type> builtin_type(std::string_view name);

}  // namespace haloconv::sweep
