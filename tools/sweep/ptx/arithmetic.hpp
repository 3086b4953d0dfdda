#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "sweep/ptx/module.hpp"

// Values are the bits of a register.
namespace haloconv::sweep::ptx {

// The low bits that the type has, extended by its sign.
inline std::int64_t as_type(std::int64_t bits, Type type) {
  const int spare = type.bits == 0 || type.bits > 64 ? 0 : 64 - type.bits;
  const std::uint64_t top = static_cast<std::uint64_t>(bits) << spare;
  return type.is_signed ? static_cast<std::int64_t>(top) >> spare : static_cast<std::int64_t>(top >> spare);
}

// Of a float or a double.
std::int64_t bits_of(double real, Type type);

// The result of an instruction that only computes. Empty for 16-bit reals and for instructions that are not modelled.
std::optional<std::int64_t> compute(const Instruction& instruction, const std::array<std::int64_t, 4>& operands);

}  // namespace haloconv::sweep::ptx
