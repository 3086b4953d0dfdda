#include <algorithm>
#include <cmath>
#include <cstring>

#include "sweep/analysis/tracer.hpp"
#include "sweep/ptx/arithmetic.hpp"

// The buffers of the inputs are the objects after the module's variables.
namespace haloconv::sweep {
namespace {

using namespace origin;
using ptx::Op;
using ptx::Space;

int bytes_of(ptx::Type type) { return std::max(1, type.bits / 8); }

// Puts `data`, which lies at `start`, into the bytes that are being loaded from `offset`.
void overlay(std::int64_t& bits, std::int64_t offset, int bytes, std::int64_t start, std::string_view data) {
  const std::int64_t from = std::max(offset, start),
                     to = std::min(offset + std::min(bytes, 8), start + std::ssize(data));
  if (from < to) std::memcpy(reinterpret_cast<char*>(&bits) + (from - offset), data.data() + (from - start), to - from);
}

}  // namespace

// Or -1.
int Tracer::input_at(ptx::Location place) const {
  const int variables = static_cast<int>(program_.module.variables.size());
  if (place.object >= variables) return place.object - variables;
  const int holder = program_.holder_of_variable[place.object];
  if (holder < 0 || !program_.holders[holder].is_array) return -1;
  const auto input = std::ranges::find(program_.inputs, holder, &Input::holder);
  return input == program_.inputs.end() ? -1 : static_cast<int>(input - program_.inputs.begin());
}

void Tracer::touch_shared(ptx::Location place, const Datum& pointer, std::int64_t bytes, bool is_store) {
  const std::vector<int>& arrays = program_.module.shared;
  SharedUse& use = trace_.shared[std::ranges::find(arrays, place.object) - arrays.begin()];
  const auto end = static_cast<double>(place.offset + bytes);
  const bool is_exact = (pointer.origins & kData) == 0;
  trace_.work.shared_accesses += weight();
  if (is_store) use.written = is_exact ? std::max(use.written, end) : INFINITY;
  if (!is_store && is_exact && is_certain()) use.read = std::max(use.read, end);
  if (place.object == 0) {
    trace_.dynamic_shared_bytes = std::max(trace_.dynamic_shared_bytes, end);
  } else if (is_exact && is_certain()) {
    trace_.overflows_shared_array |= place.offset + bytes > program_.module.variables[place.object].bytes;
  }
}

// Records an access. The object of the result is -1 if the address points to nothing.
ptx::Location Tracer::touch(const ptx::Instruction& site, const Datum& pointer, std::int64_t bytes, bool is_store) {
  const std::vector<ptx::Variable>& variables = program_.module.variables;
  ptx::Location place = ptx::locate(program_.module, pointer.bits);
  const std::int64_t pointed = place.object - std::ssize(variables);
  if (place.object < 0 ||
      (pointed >= 0 && (pointed >= std::ssize(program_.inputs) || !program_.inputs[pointed].is_pointer()))) {
    if (frame_->path.is_real && !site.is_shared && trace_.stray == nullptr) trace_.stray = &site;
    trace_.overflows_shared_array |= site.is_shared && (pointer.origins & kData) == 0 && is_certain();
    return {};
  }
  (pointed >= 0 ? trace_.index_arrays : trace_.bin_arrays) |= pointer.arrays;
  if (pointed < 0 && variables[place.object].space == Space::shared) touch_shared(place, pointer, bytes, is_store);
  trace_.stores_to_variable |= is_store && pointed < 0 && variables[place.object].space == Space::global;
  if (const int input = input_at(place); input >= 0) {
    trace_.accesses.push_back({&site, input, static_cast<double>(place.offset), static_cast<double>(bytes), weight(),
                               is_store, pointer.origins | (frame_->origins & kIrregular)});
    if (is_enough_ && is_enough_(trace_.accesses.back())) is_over_ = true;
  }
  return place;
}

Tracer::Datum Tracer::load_supplied(int holder, std::int64_t offset, int bytes) const {
  Datum value{0, kArgument};
  const auto inputs = std::ranges::equal_range(program_.inputs, static_cast<std::size_t>(holder), {}, &Input::holder);
  for (auto input = inputs.begin(); input != inputs.end(); ++input) {
    const int index = static_cast<int>(input - program_.inputs.begin());
    if (input->offset >= offset + bytes || input->offset + input->bytes <= offset) continue;
    if (input->is_pointer()) {
      const std::int64_t address =
          ptx::address_of(program_.module, index + static_cast<int>(program_.module.variables.size()));
      overlay(value.bits, offset, bytes, input->offset, {reinterpret_cast<const char*>(&address), sizeof address});
      value.origins = 0;
    } else {
      const std::int64_t start = offset - std::max<std::int64_t>(0, offset - input->offset) % size_of(input->scalar);
      overlay(value.bits, offset, bytes, input->is_number() ? input->offset : start,
              encode(input->scalar, supplies_[index].number));
    }
  }
  return value;
}

Tracer::Datum Tracer::load_element(int input, std::int64_t offset, const Datum& pointer, ptx::Type type) const {
  const Scalar scalar = program_.inputs[input].scalar;
  const Supply& supply = supplies_[input];
  if (scalar == Scalar::unknown) return example(type);
  Datum value{0, supply.counts_up ? pointer.origins | kData | kIrregular : kLoaded};
  if (!is_real(scalar)) value.arrays = bit_of_input(input);
  const int size = size_of(scalar);
  for (std::int64_t element = offset / size; element * size < offset + std::min(8, bytes_of(type)); ++element) {
    const double number = supply.counts_up  ? static_cast<double>(element)
                          : is_real(scalar) ? (thread_.loads_large_values ? 0.99 : 0.01)
                                            : (thread_.loads_large_values ? supply.number : 0);
    overlay(value.bits, offset, bytes_of(type), element * size, encode(scalar, number));
  }
  return value;
}

Tracer::Datum Tracer::load(ptx::Location place, const Datum& pointer, ptx::Type type) {
  if (place.object < 0) return example(type);
  if (const int input = input_at(place); input >= 0) return load_element(input, place.offset, pointer, type);
  const ptx::Variable& variable = program_.module.variables[place.object];
  const std::int64_t start = ptx::address_of(program_.module, place.object), address = start + place.offset;
  if (auto cell = cells_.upper_bound(address); cell != cells_.begin() && (--cell)->first >= start) {
    Datum value = cell->second.value;
    const bool is_same = address < cell->first + std::min(8, cell->second.bytes);
    if (is_same) value.bits >>= 8 * (address - cell->first);
    if (is_same && variable.space != Space::shared && (pointer.origins & kUnknown) == 0) return value;
    // Another element, or what another thread has put there, is likely an index of the same kind.
    value.origins |= kLoaded;
    if (!type.is_real && (is_same || (value.bits >= 0 && value.bits < 1 << 24))) return value;
  }
  if (const int holder = program_.holder_of_variable[place.object]; holder >= 0) {
    return load_supplied(holder, place.offset, bytes_of(type));
  }
  if (variable.initial.empty()) return example(type);
  Datum value{0, pointer.origins == 0 ? 0 : pointer.origins | kIrregular};
  overlay(value.bits, place.offset, bytes_of(type), 0, variable.initial);
  return value;
}

void Tracer::access(const ptx::Instruction& instruction) {
  const std::vector<ptx::Operand>& operands = instruction.operands;
  if (operands.empty()) return;
  const Op op = instruction.op;
  const Datum pointer = read(operands[0]);
  if (op == Op::copy) {
    if (operands.size() < 3) return;
    const std::int64_t bytes = std::clamp<std::int64_t>(read(operands[2]).bits, 1, 1 << 20);
    touch(instruction, pointer, bytes, true);
    // The size of the source is 0 for an element outside the data.
    if (operands.size() == 3 || read(operands[3]).bits != 0) touch(instruction, read(operands[1]), bytes, false);
    return;
  }
  const int size = bytes_of(instruction.type);
  const std::int64_t lanes = op == Op::load    ? std::ssize(instruction.results)
                             : op == Op::store ? std::ssize(operands) - 1
                                               : 1;
  const std::int64_t stride = std::clamp<std::int64_t>(read(operands.back()).bits, 16, 1 << 30);
  const std::int64_t elements = instruction.matrix_lines > 0 ? (instruction.matrix_lines - 1) * stride + 8 : lanes;
  const ptx::Location place = touch(instruction, pointer, elements * size, op != Op::load);
  if (op == Op::atomic) {
    trace_.work.atomics += weight();
    trace_.bin_arrays |= pointer.arrays;
    for (const int reg : instruction.results) write(reg, example(instruction.type));
    return;
  }
  const bool is_variable = place.object >= 0 && place.object < std::ssize(program_.module.variables);
  for (std::int64_t lane = 0; lane < lanes; ++lane) {
    if (op == Op::load) {
      Datum value = load({place.object, place.offset + lane * size}, pointer, instruction.type);
      value.bits = ptx::as_type(value.bits, instruction.type);
      write(instruction.results[lane], value);
    } else if (is_variable) {
      cells_[pointer.bits + lane * size] = {read(operands[1 + lane]), size};
    }
  }
}

}  // namespace haloconv::sweep
