#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/integers.hpp"

namespace haloconv::core {

// The last two are never an operation's own type: e4m3 is that of the operands in fp8, and i64 that of indices.
enum class DType { f16, bf16, tf32, f32, f64, e4m3, i64 };

constexpr Index size_of(DType type) { return std::array{2, 2, 4, 4, 8, 1, 8}[static_cast<std::size_t>(type)]; }

// The type of scales, shifts and moments, and of the arithmetic around a convolution.
constexpr DType real_type(DType type) { return type == DType::f64 ? type : DType::f32; }

std::string_view name(DType type);
DType parse_dtype(std::string_view text);

// Narrowing rounds once, to nearest even, and keeps subnormals, Inf and NaN.
float f16_to_float(std::uint16_t bits);
float bf16_to_float(std::uint16_t bits);
std::uint16_t to_f16(double value);
std::uint16_t to_bf16(double value);

// e4m3 has no Inf, so what is too large becomes 448.
float e4m3_to_float(std::uint8_t bits);
std::uint8_t to_e4m3(double value);

double load_element(DType type, const void* base, Index offset);
void store_element(DType type, void* base, Index offset, double value);
// What a stored element holds of the value.
double rounded(DType type, double value);

}  // namespace haloconv::core
