#include <algorithm>
#include <cmath>
#include <utility>

#include "sweep/analysis/tracer.hpp"
#include "sweep/base/hash.hpp"

namespace haloconv::sweep {

using Kind = Node::Kind;

Trace trace_thread(const Program& program, const std::vector<Supply>& supplies, const Thread& thread) {
  return Tracer(program, supplies, thread).run();
}

Trace Tracer::run() {
  variables_.reserve(64);
  variables_.push_back({"warpSize"_key, {32}});
  unsigned origin = 1;
  for (const auto& [name, dim] : {std::pair("threadIdx."_key, thread_.thread_index),
                                  {"blockIdx."_key, thread_.block_index},
                                  {"blockDim."_key, thread_.block},
                                  {"gridDim."_key, thread_.grid}}) {
    for (int axis = 0; axis < 3; ++axis, origin <<= 1) {
      variables_.push_back({hash_of({&"xyz"[axis], 1}, name), {static_cast<double>(dim[axis]), origin}});
    }
  }
  try {
    for (const Node& global : program_.globals) execute(global);
    for (std::size_t index = 0; index < program_.inputs.size(); ++index) {
      const Input& input = program_.inputs[index];
      Datum value{.storage = Storage::global, .input = static_cast<int>(index), .type = &input.type};
      if (input.is_number()) value = converted({supplies_[index].number, kArgument}, input.type);
      if (!input.is_number() && !input.is_pointer()) {
        value.dimension = 1;
        value.limit = static_cast<double>(input.type.bytes());
      }
      variables_.push_back({hash_of(input.name), value});
    }
    execute(program_.kernel.body);
  } catch (const GiveUp&) {
    trace_.is_incomplete = true;
  }
  return std::move(trace_);
}

void Tracer::take_step() {
  if (++trace_.steps > 60'000) throw GiveUp{};
}

int Tracer::find(std::uint64_t key) const {
  int at = static_cast<int>(variables_.size()) - 1;
  while (at >= 0 && variables_[at].key != key) --at;
  return at;
}

Tracer::Flow Tracer::execute_all(std::span<const Node> statements) {
  for (const Node& statement : statements) {
    if (const Flow flow = execute(statement); flow != Flow::onward) return flow;
  }
  return Flow::onward;
}

Tracer::Flow Tracer::execute(const Node& node) {
  take_step();
  switch (node.kind) {
    case Kind::nothing:
    case Kind::label: break;
    case Kind::unread: trace_.is_incomplete = true; break;
    case Kind::declare: declare(node, node.children.empty() ? nullptr : node.children.data(), variables_); break;
    case Kind::sequence: return execute_all(node.children);
    case Kind::block: {
      const std::size_t outer = variables_.size();
      const Flow flow = execute_all(node.children);
      variables_.resize(outer);
      return flow;
    }
    case Kind::choice: return branch(node, [&](const Node& child) { return execute(child); });
    case Kind::cases: return choose_case(node);
    case Kind::loop: return loop(node);
    case Kind::jump:
      if (node.key != "return"_key) return node.key == "break"_key ? Flow::out_of_loop : Flow::next_round;
      returned_ = evaluate(node.children[0]);
      returned_.origins |= conditions_ & (kData | kIrregular);
      return Flow::out_of_function;
    default: evaluate(node);
  }
  return Flow::onward;
}

void Tracer::declare(const Node& declaration, const Node* value, std::vector<Variable>& into) {
  const Type& type = declaration.type;
  if (!type.extents.empty() && type.pointers == 0) {
    const auto bytes = static_cast<double>(type.bytes());
    if (declaration.storage == Storage::shared) trace_.shared_bytes += bytes;
    if (declaration.storage == Storage::local) trace_.local_bytes = std::max(trace_.local_bytes, bytes);
    into.push_back({declaration.key, {.storage = declaration.storage, .type = &type, .dimension = 1, .limit = bytes}});
    return;
  }
  // Other threads set a shared variable, so it is left unnamed and reads as data.
  if (declaration.storage == Storage::shared) return;
  const bool is_aggregate = type.fields && type.pointers == 0;
  const bool is_by_field = is_aggregate && value != nullptr && value->children.size() == type.fields->size() &&
                           (value->kind == Kind::list || value->text.starts_with("make_"));
  if (type.is_reference && !type.is_const && value != nullptr) touch(*value, place_of(*value).pointer, true);
  const Datum whole = value != nullptr && !is_by_field ? evaluate(*value) : unknown();
  into.push_back({declaration.key, converted(whole, type)});
  for (std::size_t at = 0; is_aggregate && at < type.fields->size(); ++at) {
    take_step();
    const Field& field = (*type.fields)[at];
    const auto key_in = [&](const Node& owner) { return hash_of(field.name, hash_of(".", owner.key)); };
    const int source = value != nullptr && value->kind == Kind::name ? find(key_in(*value)) : -1;
    const Datum part = is_by_field ? evaluate(value->children[at]) : source >= 0 ? variables_[source].value : whole;
    into.push_back({key_in(declaration), converted(part, field.type)});
  }
}

Tracer::Flow Tracer::choose_case(const Node& node) {
  const Datum subject = evaluate(node.children[0]);
  const std::span<const Node> body = node.children[1].children;
  auto start = std::ranges::find_if(body, [&](const Node& label) {
    return label.kind == Kind::label && !label.children.empty() && evaluate(label.children[0]).number == subject.number;
  });
  if (start == body.end()) {
    start = std::ranges::find_if(body,
                                 [](const Node& label) { return label.kind == Kind::label && label.children.empty(); });
  }
  const Flow flow = execute_all({start, body.end()});
  return flow == Flow::out_of_loop ? Flow::onward : flow;
}

// Moves the variables that have changed by the same amount twice to their values in the last round, and gives the
// number of rounds that are left. Gives 0, and moves nothing, if those variables do not end the loop.
double Tracer::skip_to_last_round(const Node& condition, const std::vector<Variable>& first,
                                  const std::vector<Variable>& second) {
  const std::vector<Variable> third = variables_;
  const auto holds_after = [&](double rounds) {
    for (std::size_t at = 0; at < first.size(); ++at) {
      const double now = third[at].value.number, change = now - second[at].value.number;
      const bool is_steady =
          std::abs(change - (second[at].value.number - first[at].value.number)) <= 1e-9 * std::abs(change);
      variables_[at].value.number = is_steady ? apply("+"_key, now, rounds * change, true) : now;
    }
    return evaluate(condition).number != 0;
  };
  const double weight = std::exchange(weight_, 0);
  double holds = 0, fails = 1;
  for (; fails < 0x1p32 && holds_after(fails); fails *= 16) holds = fails;
  const bool ends = fails < 0x1p32;
  while (ends && fails - holds > 1) {
    const double middle = std::floor((holds + fails) / 2);
    (holds_after(middle) ? holds : fails) = middle;
  }
  holds_after(ends ? holds : 0);
  weight_ = weight;
  return ends ? holds + 1 : 0;
}

Tracer::Flow Tracer::loop(const Node& node) {
  constexpr int most_rounds = 34;  // Enough for a stride that halves or doubles.
  const double weight = weight_;
  std::vector<Variable> first = variables_, second;
  const std::size_t outer = first.size();
  Flow flow = Flow::onward;
  for (int round = 0; flow == Flow::onward || flow == Flow::next_round; ++round) {
    const bool is_unconditional = round == 0 && node.key == "do"_key;
    if (!is_unconditional && evaluate(node.children[0]).number == 0) break;
    if (round == most_rounds) {
      trace_.has_open_loop = true;
      break;
    }
    if (round == 1) second = variables_;
    const double rounds_left = round == 2 ? skip_to_last_round(node.children[0], first, second) : 0;
    weight_ = apply("*"_key, weight, std::max(1.0, rounds_left), true);
    trace_.work.loop_rounds += weight_;
    flow = execute(node.children[2]);
    variables_.resize(outer);
    if (flow == Flow::onward || flow == Flow::next_round) execute(node.children[1]);
    weight_ = weight;
    if (rounds_left > 0) break;
  }
  return flow == Flow::out_of_function ? flow : Flow::onward;
}

}  // namespace haloconv::sweep
