#include <algorithm>
#include <bit>
#include <cmath>

#include "sweep/analysis/tracer.hpp"
#include "sweep/base/hash.hpp"

namespace haloconv::sweep {

using Kind = Node::Kind;

Tracer::Datum Tracer::unknown() const { return {thread_.loads_large_values ? 1.0 : 0.0, kData | kIrregular}; }

double Tracer::pointee_bytes(const Datum& pointer) {
  const Type& type = *pointer.type;
  double bytes = type.base_bytes > 0 ? static_cast<double>(type.base_bytes) : 4;
  for (std::size_t at = pointer.dimension; at < type.extents.size(); ++at) {
    bytes = apply("*"_key, bytes, static_cast<double>(std::max<std::int64_t>(1, type.extents[at])), true);
  }
  return bytes;
}

Tracer::Datum Tracer::converted(Datum value, const Type& type) {
  if (type.base_bytes == 0) return value;
  if (value.type != nullptr) {
    if (type.pointers > 0) std::tie(value.type, value.dimension) = std::pair(&type, 0);
    return value;
  }
  value.is_real = is_real(type.scalar);
  value.is_unsigned = type.scalar == Scalar::u32 || type.scalar == Scalar::u64;
  if (type.scalar == Scalar::boolean) value.number = value.number != 0;
  if (!value.is_real) value.number = std::trunc(value.number);
  return value;
}

Tracer::Datum Tracer::evaluate(const Node& node) {
  take_step();
  switch (node.kind) {
    case Kind::number: return {node.number, 0, is_real(node.type.scalar)};
    case Kind::name: return named(node);
    case Kind::binary: return binary(node);
    case Kind::unary: {
      const Place place = place_of(node.children[0]);
      const Datum& pointer = place.variable >= 0 ? variables_[place.variable].value : place.pointer;
      return pointer.type != nullptr ? pointer : unknown();
    }
    case Kind::assign:
    case Kind::postfix: return assign(node);
    case Kind::index:
    case Kind::member: return load(node, place_of(node));
    case Kind::cast: return converted(evaluate(node.children[0]), node.type);
    case Kind::call: return call(node);
    case Kind::choice: {
      std::optional<Datum> result;
      branch(node, [&](const Node& child) {
        const Datum value = evaluate(child);
        const unsigned earlier = result ? result->origins : 0;
        if (!result || value.number > result->number) result = value;
        result->origins |= earlier | value.origins | (conditions_ & kData) | kIrregular;
        return Flow::onward;
      });
      return result.value_or(unknown());
    }
    default: {
      Datum last = unknown();
      for (const Node& child : node.children) last = evaluate(child);
      return last;
    }
  }
}

Tracer::Datum Tracer::named(const Node& node) {
  if (const int variable = find(node.key); variable >= 0) return variables_[variable].value;
  const auto constant = program_.scope.constants.find(node.text);
  return constant == program_.scope.constants.end() ? unknown() : Datum{constant->second};
}

Tracer::Datum Tracer::binary(const Node& node) {
  const auto settles = [&](const Datum& side) {
    const bool truth = side.number != 0 || side.type != nullptr;
    return (side.origins & kData) == 0 && (node.key == "||"_key ? truth : !truth);
  };
  const bool is_logical = node.key == "&&"_key || node.key == "||"_key;
  const Datum a = evaluate(node.children[0]);
  if (is_logical && settles(a)) return {static_cast<double>(node.key == "||"_key), a.origins};
  const Datum b = evaluate(node.children[1]);
  if (node.key == ","_key) return b;
  Datum result = combine(node.key, a, b);
  if ((is_logical || node.key == "&"_key) && (settles(a) || settles(b))) result.origins &= ~kData;
  return result;
}

Tracer::Datum Tracer::combine(std::uint64_t operation, const Datum& a, const Datum& b) {
  if (a.type == nullptr && b.type != nullptr && operation == "+"_key) return combine(operation, b, a);
  trace_.work.operations += weight_;
  const bool moves_pointer = a.type != nullptr && b.type == nullptr && (operation == "+"_key || operation == "-"_key);
  Datum result = moves_pointer ? a : Datum{};
  result.origins = a.origins | b.origins;
  result.arrays = a.arrays | b.arrays;
  if (moves_pointer) {
    result.number = apply(operation, a.number, std::trunc(b.number) * pointee_bytes(a), false);
    return result;
  }
  const bool in_reals = a.is_real || b.is_real;
  const bool compares = is_comparison(operation);
  const auto operand = [&](const Datum& side) {
    if (side.type != nullptr) return side.number + 0x1p40;  // No buffer is at null.
    const bool wraps = compares && side.number < 0 && !in_reals && (a.is_unsigned || b.is_unsigned);
    return side.number + (wraps ? 0x1p32 : 0);
  };
  result.number = apply(operation, operand(a), operand(b), in_reals);
  result.is_real = in_reals && !compares;
  result.is_unsigned = !in_reals && !compares && (a.is_unsigned || b.is_unsigned);
  if (in_reals) trace_.work.real_operations += weight_;
  if (operation == "/"_key || operation == "%"_key) trace_.work.divisions += b.origins != 0 ? weight_ : 0;
  if (operation == "*"_key) {
    if (a.origins == kArgument && b.origins == kArgument && !in_reals) {
      trace_.largest_product = std::max(trace_.largest_product, result.number);
    }
    note_product(a, b, result);
    note_product(b, a, result);
  } else if (operation == "+"_key) {
    for (const auto& [base, lane] : {std::pair(&a, &b), {&b, &a}}) {
      const unsigned axes = (base->origins & kBlockIndex) >> 3;
      if (base->tile > 1 && lane->origins == axes) trace_.tile[std::countr_zero(axes)] = base->tile;
    }
  } else if (operation != "-"_key && operation != "<<"_key && !compares && operation != "&&"_key) {
    if ((result.origins & (kThreadIndex | kBlockIndex)) != 0) result.origins |= kIrregular;
  }
  return result;
}

void Tracer::note_product(const Datum& index, const Datum& factor, Datum& product) {
  const unsigned axes = (index.origins & kBlockIndex) >> 3;
  if (axes == 0 || (index.origins & kThreadIndex) != 0) return;
  if (factor.origins == 0 && index.origins == axes << 3 && std::has_single_bit(axes)) {
    product.tile = factor.number * std::max(1.0, index.tile);
  }
  const unsigned grid_axes = (factor.origins & kGridSize) >> 9;
  const unsigned own_block_size = index.origins >> 6 & axes;
  if (grid_axes != 0 && own_block_size == 0) trace_.folded_axes |= axes & ~grid_axes & ~1U;
  for (int axis = 0; axis < 3 && grid_axes == 0; ++axis) {
    if ((axes >> axis & 1) != 0) trace_.tiled_by[axis] |= (factor.origins & kBlockSize) >> 6;
  }
}

Tracer::Place Tracer::place_of(const Node& node) {
  if (node.kind == Kind::name) return {find(node.key)};
  if (node.kind == Kind::member) return place_of(node.children[0]);
  if (node.kind != Kind::index) return {};
  if (node.children[0].kind == Kind::member) return place_of(node.children[0]);
  const Datum base = evaluate(node.children[0]);
  const Datum index = evaluate(node.children[1]);
  return {-1, base.type != nullptr ? combine("+"_key, base, index) : Datum{}};
}

void Tracer::touch(const Node& site, const Datum& pointer, bool is_store) {
  if (pointer.type == nullptr || weight_ == 0) return;
  const double bytes = pointee_bytes(pointer);
  const bool follows_data = (pointer.origins & kData) != 0;
  (pointer.limit > 0 || pointer.input < 0 ? trace_.bin_arrays : trace_.index_arrays) |= pointer.arrays;
  if (pointer.storage == Storage::shared || pointer.storage == Storage::dynamic_shared)
    trace_.work.shared_accesses += weight_;
  if (pointer.storage == Storage::dynamic_shared) {
    trace_.dynamic_shared_bytes = std::max(trace_.dynamic_shared_bytes, pointer.number + bytes);
  }
  if (pointer.storage == Storage::shared && pointer.limit > 0 && !follows_data && (conditions_ & kData) == 0) {
    trace_.overflows_shared_array |= pointer.number + bytes > pointer.limit;
  }
  if (pointer.input < 0) return;
  trace_.accesses.push_back(
      {&site, pointer.input, pointer.number, bytes, weight_, is_store,
       ((pointer.origins | conditions_) & kIrregular) != 0, follows_data,
       (pointer.origins & kBlockIndex) != 0 && (pointer.origins & (kThreadIndex | kBlockSize)) == 0});
}

Tracer::Datum Tracer::load(const Node& site, const Place& place) {
  if (place.variable >= 0) return variables_[place.variable].value;
  Datum pointer = place.pointer;
  if (pointer.type == nullptr) return unknown();
  if (pointer.dimension < pointer.type->extents.size()) {
    ++pointer.dimension;
    return pointer;
  }
  touch(site, pointer, false);
  Datum value = unknown();
  value.is_real = is_real(pointer.type->scalar);
  if (value.is_real) value.number = thread_.loads_large_values ? 0.99 : 0.01;
  if (pointer.input < 0 || value.is_real) return value;
  const Supply& supply = supplies_[pointer.input];
  const double lanes = pointee_bytes(pointer) / std::max(1, size_of(pointer.type->scalar));
  value.number = supply.counts_up ? (std::trunc(pointer.number / pointee_bytes(pointer)) + 1) * lanes - 1
                                  : value.number * supply.number;
  value.arrays = bit_of_input(pointer.input);
  return value;
}

Tracer::Datum Tracer::assign(const Node& node) {
  const Node& target = node.children[0];
  Datum value = evaluate(node.children[1]);
  const Place place = place_of(target);
  Datum before;
  if (!node.text.empty()) {
    before = load(target, place);
    value = combine(node.key, before, value);
  }
  touch(node, place.pointer, true);
  if (place.variable >= 0) {
    Datum& variable = variables_[place.variable].value;
    if (value.type == nullptr) {
      value.is_real = variable.is_real;
      value.is_unsigned = variable.is_unsigned;
      if (!value.is_real) value.number = std::trunc(value.number);
    }
    if ((conditions_ & kData) != 0) value.origins |= kIrregular | (node.text.empty() ? kData : 0);
    variable = value;
  }
  return node.kind == Kind::postfix ? before : value;
}

Tracer::Datum Tracer::call(const Node& node) {
  const Function* function = nullptr;
  for (auto [at, end] = program_.functions.equal_range(node.key); at != end; ++at) {
    if (function == nullptr || at->second.parameters.size() == node.children.size()) function = &at->second;
  }
  constexpr int deepest = 6;
  if (function == nullptr || calls_open_ >= deepest || node.text.starts_with("atomic")) return call_builtin(node);
  std::vector<Variable> arguments;
  for (std::size_t at = 0; at < function->parameters.size(); ++at) {
    declare(function->parameters[at], at < node.children.size() ? &node.children[at] : nullptr, arguments);
  }
  const std::size_t outer = variables_.size();
  variables_.insert(variables_.end(), arguments.begin(), arguments.end());
  returned_ = unknown();
  ++calls_open_;
  execute(function->body);
  --calls_open_;
  std::vector<Variable> results;
  for (std::size_t at = 0; at < std::min(function->parameters.size(), node.children.size()); ++at) {
    const Node& parameter = function->parameters[at];
    if (parameter.type.is_reference) results.push_back({node.children[at].key, named(parameter)});
  }
  variables_.resize(outer);
  for (const Variable& result : results) {
    if (const int variable = find(result.key); variable >= 0) variables_[variable].value = result.value;
  }
  return returned_;
}

Tracer::Datum Tracer::call_builtin(const Node& node) {
  std::vector<Datum> arguments;
  arguments.reserve(node.children.size());
  for (const Node& child : node.children) arguments.push_back(evaluate(child));
  const std::string& name = node.text;
  if (name.starts_with("__syncthreads")) trace_.work.barriers += weight_;
  if (arguments.empty()) return unknown();
  Datum first = arguments[0];
  if (arguments.size() == 2) {
    if (is_one_of(name, "min fmin fminf umin")) return combine("min"_key, first, arguments[1]);
    if (is_one_of(name, "max fmax fmaxf umax")) return combine("max"_key, first, arguments[1]);
    if (is_one_of(name, "__mul24 __umul24")) return combine("*"_key, first, arguments[1]);
  }
  if (is_one_of(name, "__ldg __ldcs __ldca __ldcg")) return load(node, {-1, first});
  if (name.starts_with("__shfl")) return first;
  if (name.starts_with("atomic")) {
    trace_.work.atomics += weight_;
    trace_.bin_arrays |= first.arrays;
  } else {
    trace_.work.calls += weight_;
  }
  Datum result = unknown();
  for (const Datum& argument : arguments) {
    if (name != "printf") touch(node, argument, true);
    result.is_real |= argument.is_real;
  }
  if (first.type != nullptr) return result;
  first.origins |= kIrregular;
  if (is_one_of(name, "abs fabs fabsf")) {
    first.number = std::abs(first.number);
  } else if (is_one_of(name, "floor floorf round roundf rintf truncf ceil ceilf")) {
    first.number = name.starts_with("ceil") ? std::ceil(first.number) : std::floor(first.number);
  } else if (is_one_of(name, "sqrt sqrtf")) {
    first.number = std::sqrt(std::abs(first.number));
  } else {
    return result;
  }
  return first;
}

}  // namespace haloconv::sweep
