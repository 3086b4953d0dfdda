#include <algorithm>
#include <bit>

#include "sweep/analysis/tracer.hpp"
#include "sweep/ptx/arithmetic.hpp"

namespace haloconv::sweep {

using namespace origin;
using ptx::Op;

Tracer::Datum Tracer::read(const ptx::Operand& operand) const {
  if (operand.reg < 0) return {operand.constant, 0};
  Datum value = frame_->registers[operand.reg];
  if (value.join != 0 && frame_->block >= value.join) value.origins |= kLoaded;
  value.bits = static_cast<std::int64_t>(static_cast<std::uint64_t>(value.bits) + operand.constant);
  value.bits ^= operand.is_negated ? 1 : 0;
  return value;
}

void Tracer::write(int reg, Datum value) {
  value.join = frame_->join;
  frame_->registers[reg] = value;
}

Tracer::Datum Tracer::example(ptx::Type type) const {
  if (type.is_real && type.bits >= 32) return {ptx::bits_of(thread_.loads_large_values ? 0.99 : 0.01, type)};
  return {thread_.loads_large_values ? 1 : 0};
}

void Tracer::execute(const ptx::Instruction& instruction) {
  const Datum guard = read(instruction.guard);
  const bool is_known = (guard.origins & kUnknown) == 0;
  if (is_known && (guard.bits & 1) == 0) return;
  switch (instruction.op) {
    case Op::branch:
    case Op::leave: return;
    case Op::call: return call(instruction);
    case Op::trap:
      if (is_known && is_certain() && trace_.trap == nullptr) trace_.trap = &instruction;
      return;
    case Op::load:
    case Op::store:
    case Op::atomic:
    case Op::copy: return access(instruction);
    case Op::move: return move(instruction);
    default: return compute(instruction);
  }
}

// Also packs several registers into one, and the reverse.
void Tracer::move(const ptx::Instruction& instruction) {
  const std::size_t parts = instruction.operands.size(), results = instruction.results.size();
  if (parts == 0) return;
  Datum whole = read(instruction.operands[0]);
  const int bits = std::min<int>(instruction.type.bits, 64) / static_cast<int>(std::max(parts, results));
  const ptx::Type narrow{static_cast<std::uint8_t>(bits)};
  for (std::size_t at = 1; at < parts; ++at) {
    const Datum part = read(instruction.operands[at]);
    whole.bits = ptx::as_type(whole.bits, {static_cast<std::uint8_t>(at * bits)}) | ptx::as_type(part.bits, narrow)
                                                                                        << at * bits;
    whole.origins |= part.origins;
    whole.arrays |= part.arrays;
  }
  for (std::size_t at = 0; at < results; ++at) {
    write(instruction.results[at], {whole.bits >> at * bits, whole.origins, 0, whole.arrays});
  }
}

void Tracer::count(const ptx::Instruction& instruction, const Datum& second) {
  Work& work = trace_.work;
  const Op op = instruction.op;
  const double operations = weight() * (op == Op::multiply && instruction.operands.size() > 2 ? 2 : 1);
  if (op == Op::barrier) work.barriers += weight();
  if (op == Op::convert || op == Op::barrier) return;
  const bool is_call = op == Op::other || (op >= Op::square_root && op <= Op::log2);
  (is_call ? work.calls : work.operations) += operations;
  if (instruction.type.is_real && !is_call) work.real_operations += operations;
  if ((op == Op::divide || op == Op::remainder) && second.origins != 0) work.divisions += weight();
}

void Tracer::note_product(const Datum& index, const Datum& factor) {
  const unsigned axes = (index.origins & kBlockIndex) >> 3;
  if (axes == 0 || (index.origins & kThreadIndex) != 0) return;
  const unsigned grid_axes = (factor.origins & kGridSize) >> 9;
  const unsigned own_block_size = index.origins >> 6 & axes;
  if (grid_axes != 0 && own_block_size == 0) trace_.folded_axes |= axes & ~grid_axes & ~1U;
  if (grid_axes != 0 || (factor.origins & (kThreadIndex | kBlockIndex)) != 0) return;
  for (int axis = 0; axis < 3; ++axis) {
    if ((axes >> axis & 1) != 0) trace_.tiled_by[axis] |= (factor.origins & kBlockSize) >> 6;
  }
}

void Tracer::compute(const ptx::Instruction& instruction) {
  const Op op = instruction.op;
  const ptx::Type type = instruction.type;
  std::array<Datum, 4> in = {{{0, 0}, {0, 0}, {0, 0}, {0, 0}}};
  Datum result{0, 0};
  for (std::size_t at = 0; at < std::min(in.size(), instruction.operands.size()); ++at) {
    in[at] = read(instruction.operands[at]);
    result.origins |= in[at].origins;
    result.arrays |= in[at].arrays;
  }
  const auto& [a, b, c, d] = in;
  count(instruction, b);
  if (op == Op::shuffle) {
    result = a;
  } else if (op == Op::select) {
    // Where either may be chosen, the larger reaches further.
    const bool is_open = (c.origins & kUnknown) != 0;
    const ptx::Type with_sign{type.bits, true};
    result.bits = (is_open ? ptx::as_type(a.bits, with_sign) > ptx::as_type(b.bits, with_sign) : (c.bits & 1) != 0)
                      ? a.bits
                      : b.bits;
  } else if (const auto bits =
                 ptx::compute(instruction, {a.bits, b.bits, op == Op::compare ? c.bits & 1 : c.bits, d.bits})) {
    result.bits = *bits;
  } else {
    result = {example(type).bits, result.origins | kLoaded, 0, result.arrays};
  }

  const auto settles = [&](const Datum& side) {
    return (side.origins & kUnknown) == 0 && (side.bits & 1) == (op == Op::bit_or ? 1 : 0);
  };
  if (type.bits == 1 && (op == Op::bit_and || op == Op::bit_or) && (settles(a) || settles(b)))
    result.origins &= ~kUnknown;
  const bool is_linear = type.bits == 1 || op <= Op::subtract || (op == Op::multiply && !instruction.is_high) ||
                         op == Op::negate || op == Op::bit_not || op == Op::bit_or || op == Op::shift_left ||
                         op == Op::insert_bits || op == Op::compare;
  if (!is_linear && (result.origins & (kThreadIndex | kBlockIndex)) != 0) result.origins |= kIrregular;
  const bool shifts = op == Op::shift_left || op == Op::shift_right;
  if (shifts && b.origins == kArgument && is_certain() && static_cast<std::uint32_t>(b.bits) > type.bits - 1U)
    trace_.wide_shift = &instruction;
  if (op == Op::multiply && !type.is_real) {
    note_product(a, b);
    note_product(b, a);
    if (a.origins == kArgument && b.origins == kArgument && !instruction.is_high) {
      const auto number = [&](const Datum& side) { return static_cast<double>(ptx::as_type(side.bits, type)); };
      trace_.largest_product = std::max(trace_.largest_product, number(a) * number(b));
    }
  }
  if (op == Op::compare && !type.is_real) {
    result.bits |= static_cast<std::int64_t>(
        (static_cast<std::uint64_t>(ptx::as_type(a.bits, type)) - ptx::as_type(b.bits, type)) << 1);
    const bool tests_equality =
        instruction.relation == ptx::kEqual || instruction.relation == (ptx::kLess | ptx::kGreater);
    if (tests_equality && b.origins == 0 && (a.origins & ~kBlockSize) == 0 && a.origins != 0) {
      trace_.compared_size[std::countr_zero(a.origins >> 6)] = b.bits;
    }
  }
  for (const int reg : instruction.results) {
    write(reg, result);
    if (op == Op::compare) result.bits ^= 1;
    if (op == Op::shuffle) result = example({1});
  }
}

}  // namespace haloconv::sweep
