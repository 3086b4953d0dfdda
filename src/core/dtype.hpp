#pragma once

#include <cstdint>
#include <string_view>

#include "core/integers.hpp"

namespace haloconv::core {

enum class DType { f16, bf16, tf32, f32, f64 };

constexpr Index size_of(DType type) { return type == DType::f64 ? 8 : type >= DType::tf32 ? 4 : 2; }

// The type of scales, shifts and moments, and of the arithmetic around a convolution.
constexpr DType real_type(DType type) { return type == DType::f64 ? type : DType::f32; }

std::string_view name(DType type);
DType parse_dtype(std::string_view text);

// Narrowing rounds once, to nearest even, and keeps subnormals, Inf and NaN.
float f16_to_float(std::uint16_t bits);
float bf16_to_float(std::uint16_t bits);
std::uint16_t to_f16(double value);
std::uint16_t to_bf16(double value);

double load_element(DType type, const void* base, Index offset);
void store_element(DType type, void* base, Index offset, double value);
// What a stored element holds of the value.
double rounded(DType type, double value);

}  // namespace haloconv::core
