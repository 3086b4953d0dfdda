#include "sweep/ptx/arithmetic.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace haloconv::sweep::ptx {
namespace {

using Operands = std::array<std::int64_t, 4>;
using Result = std::optional<std::int64_t>;
__extension__ using Wide = __int128;

double real_of(std::int64_t bits, Type type) {
  return type.bits == 64 ? std::bit_cast<double>(bits) : std::bit_cast<float>(static_cast<std::uint32_t>(bits));
}

Wide integer_of(std::int64_t bits, Type type) {
  return type.is_signed ? Wide{as_type(bits, type)} : Wide{static_cast<std::uint64_t>(as_type(bits, type))};
}

template <class Number>
bool compare(const Instruction& instruction, Number a, Number b, bool third) {
  const bool holds = (instruction.relation & (a < b ? kLess : a == b ? kEqual : kGreater)) != 0;
  switch (instruction.joiner) {
    case Op::bit_and: return holds && third;
    case Op::bit_or: return holds || third;
    case Op::bit_xor: return holds != third;
    default: return holds;
  }
}

Result convert(const Instruction& instruction, std::int64_t bits) {
  const Type to = instruction.type, from = instruction.source_type;
  if (!from.is_real && !to.is_real) return as_type(as_type(bits, from), to);
  double real = from.is_real ? real_of(bits, from) : static_cast<double>(integer_of(bits, from));
  if (instruction.rounding == 'n') real = std::nearbyint(real);
  if (instruction.rounding == 'z') real = std::trunc(real);
  if (instruction.rounding == 'm') real = std::floor(real);
  if (instruction.rounding == 'p') real = std::ceil(real);
  if (to.is_real) return bits_of(real, to);
  const double limit = std::ldexp(1, std::min(62, to.bits - (to.is_signed ? 1 : 0)));
  return std::isnan(real) ? 0 : static_cast<std::int64_t>(std::clamp(real, to.is_signed ? -limit : 0, limit - 1));
}

Result compute_real(const Instruction& instruction, const Operands& operands) {
  const Type type = instruction.type;
  const double a = real_of(operands[0], type), b = real_of(operands[1], type);
  switch (instruction.op) {
    case Op::add: return bits_of(a + b, type);
    case Op::subtract: return bits_of(a - b, type);
    case Op::multiply: return bits_of(a * b + real_of(operands[2], type), type);
    case Op::divide: return bits_of(a / b, type);
    case Op::absolute: return bits_of(std::abs(a), type);
    case Op::negate: return bits_of(-a, type);
    case Op::minimum: return bits_of(std::fmin(a, b), type);
    case Op::maximum: return bits_of(std::fmax(a, b), type);
    case Op::square_root: return bits_of(std::sqrt(a), type);
    case Op::reciprocal: return bits_of(1 / a, type);
    case Op::exp2: return bits_of(std::exp2(a), type);
    case Op::log2: return bits_of(std::log2(a), type);
    case Op::compare: return compare(instruction, a, b, operands[2] != 0);
    default: return {};
  }
}

Result compute_integer(const Instruction& instruction, const Operands& operands) {
  const Type type = instruction.type;
  const Wide a = integer_of(operands[0], type), b = integer_of(operands[1], type);
  const auto count = [&](int at) { return static_cast<int>(std::min<std::uint32_t>(operands[at], 64)); };
  const auto low = [](Wide value) { return static_cast<std::uint64_t>(value); };
  switch (instruction.op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: {
      Wide product = 0;
      static_cast<void>(__builtin_mul_overflow(a, b, &product));
      return low(instruction.is_high ? product >> std::min<int>(type.bits, 64) : product) + operands[2];
    }
    case Op::divide: return b == 0 ? 0 : a / b;
    case Op::remainder: return b == 0 ? 0 : a % b;
    case Op::absolute: return a < 0 ? -a : a;
    case Op::negate: return -a;
    case Op::minimum: return std::min(a, b);
    case Op::maximum: return std::max(a, b);
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::bit_not: return ~a;
    case Op::shift_left: return a << count(1);
    case Op::shift_right: return a >> count(1);
    case Op::extract_bits:
      return count(2) == 0 ? 0 : as_type(a >> count(1), {static_cast<std::uint8_t>(count(2)), type.is_signed});
    case Op::insert_bits: {
      const Wide mask = ((Wide{1} << count(3)) - 1) << count(2);
      return (b & ~mask) | (a << count(2) & mask);
    }
    case Op::leading_zeros: return std::countl_zero(low(a)) - (64 - type.bits);
    case Op::count_bits: return std::popcount(low(a));
    case Op::compare: return compare(instruction, a, b, operands[2] != 0);
    default: return {};
  }
}

}  // namespace

std::int64_t bits_of(double real, Type type) {
  return type.bits == 64 ? std::bit_cast<std::int64_t>(real) : std::bit_cast<std::int32_t>(static_cast<float>(real));
}

std::optional<std::int64_t> compute(const Instruction& instruction, const std::array<std::int64_t, 4>& operands) {
  const Type type = instruction.type, source = instruction.source_type;
  if ((type.is_real && type.bits < 32) || (source.is_real && source.bits < 32)) return {};
  if (instruction.op == Op::convert) return convert(instruction, operands[0]);
  if (type.is_real) return compute_real(instruction, operands);
  const Result result = compute_integer(instruction, operands);
  if (!result || instruction.op == Op::compare) return result;
  // With its sign, a counter that crosses zero still changes by the same amount.
  return as_type(*result, {static_cast<std::uint8_t>(type.bits * (instruction.is_wide ? 2 : 1)), type.bits > 1});
}

}  // namespace haloconv::sweep::ptx
