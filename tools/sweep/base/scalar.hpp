#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace haloconv::sweep {

enum class Scalar : std::uint8_t { unknown, boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64 };

int size_of(Scalar scalar);
inline bool is_real(Scalar scalar) { return scalar >= Scalar::f16; }
std::string_view name_of(Scalar scalar);
// By its name, or by one of CUDA's such as uint and size_t. Otherwise `unknown`.
Scalar scalar_named(std::string_view name);

// The bytes of a number as the device holds it, and the reverse.
std::string encode(Scalar scalar, double number);
double decode(Scalar scalar, const char* bytes);

}  // namespace haloconv::sweep
