#pragma once

#include <span>

#include "sweep/analysis/trace.hpp"

namespace haloconv::sweep {

// The interpreter behind trace_thread.
class Tracer {
 public:
  Tracer(const Program& program, const std::vector<Supply>& supplies, const Thread& thread)
      : program_(program), supplies_(supplies), thread_(thread) {}
  Trace run();

 private:
  // What a value was computed from. The first four have a bit for each axis.
  static constexpr unsigned kThreadIndex = 7, kBlockIndex = 7 << 3, kBlockSize = 7 << 6, kGridSize = 7 << 9;
  static constexpr unsigned kData = 1 << 12, kIrregular = 1 << 13, kArgument = 1 << 14;

  struct Datum {
    double number = 0;  // For a pointer, its offset in bytes.
    unsigned origins = 0;
    bool is_real = false;
    bool is_unsigned = false;
    Storage storage = Storage::local;
    int input = -1;
    std::uint64_t arrays = 0;    // The inputs whose contents it was computed from.
    const Type* type = nullptr;  // Only a pointer has one.
    std::size_t dimension = 0;   // How many of the type's extents are already indexed.
    double limit = 0;            // The size of the array that it points into, if that is declared.
    double tile = 0;             // It is blockIdx times this constant.
  };
  struct Variable {
    std::uint64_t key;
    Datum value;
  };
  // A variable, or memory, or neither if it is not understood.
  struct Place {
    int variable = -1;
    Datum pointer;
  };
  enum class Flow { onward, next_round, out_of_loop, out_of_function };
  struct GiveUp {};

  void take_step();
  int find(std::uint64_t key) const;
  Datum unknown() const;
  static double pointee_bytes(const Datum& pointer);
  static Datum converted(Datum value, const Type& type);

  Datum evaluate(const Node& node);
  Datum named(const Node& node);
  Datum binary(const Node& node);
  Datum combine(std::uint64_t operation, const Datum& a, const Datum& b);
  void note_product(const Datum& index, const Datum& factor, Datum& product);
  Datum assign(const Node& node);
  Place place_of(const Node& node);
  Datum load(const Node& site, const Place& place);
  void touch(const Node& site, const Datum& pointer, bool is_store);
  Datum call(const Node& node);
  Datum call_builtin(const Node& node);

  Flow execute(const Node& node);
  Flow execute_all(std::span<const Node> statements);
  void declare(const Node& declaration, const Node* value, std::vector<Variable>& into);
  template <class Visit>
  Flow branch(const Node& node, const Visit& visit);
  Flow choose_case(const Node& node);
  Flow loop(const Node& node);
  double skip_to_last_round(const Node& condition, const std::vector<Variable>& first,
                            const std::vector<Variable>& second);

  const Program& program_;
  const std::vector<Supply>& supplies_;
  const Thread& thread_;
  Trace trace_;
  std::vector<Variable> variables_;
  Datum returned_;
  double weight_ = 1;        // How often the current statement runs. 0 while only trying a loop's condition.
  unsigned conditions_ = 0;  // The origins of the conditions that lead here.
  int calls_open_ = 0;
};

// Calls visit(child) for the branch that is taken, or for both if that depends on data.
template <class Visit>
Tracer::Flow Tracer::branch(const Node& node, const Visit& visit) {
  const Datum condition = evaluate(node.children[0]);
  const unsigned outer = conditions_;
  conditions_ |= condition.origins;
  Flow flow = Flow::onward;
  if ((condition.origins & kData) == 0) {
    flow = visit(node.children[condition.number != 0 || condition.type != nullptr ? 1 : 2]);
  } else {
    trace_.work.data_branches += weight_;
    weight_ /= 2;
    const Flow other = visit(node.children[2]);
    if (visit(node.children[1]) == other) flow = other;
    weight_ *= 2;
  }
  conditions_ = outer;
  return flow;
}

}  // namespace haloconv::sweep
