#pragma once

#include <fmt/format.h>

#include <functional>
#include <memory>

#include "torch/operator.hpp"
#include "torch/settings.hpp"
#include "torch/tally.hpp"

// What is decided once for each kind of call, and the one cache of it.
namespace haloconv::torch {

using core::Role;

// A new tensor for one of an operation's buffers.
struct Slot {
  std::optional<Role> role;  // None for a result that the operation does not write.
  Blank blank;
  int position = 0;  // Among the operator's results.
};
// The position of a buffer that the operator does not return.
inline constexpr int kUnreturned = 4;

// One operation that the library runs.
struct Step {
  std::optional<core::Operation> operation;  // With none, the results are zeros.
  plan::Choice choice;
  Row row;
  std::vector<Slot> results;
  std::shared_ptr<const plan::Plan> plan;
  std::shared_ptr<Tally> tally;
};

// What PyTorch runs.
struct Left {
  Row row;
  int position = 0;
  std::shared_ptr<Tally> tally;
};

// A call's tensor. One that is undefined is ignored.
struct Binding {
  Role role;
  const Tensor& tensor;
  bool is_written = false;
};

// A call that has neither steps nor anything left goes to PyTorch uncounted.
struct Route {
  explicit Route(plan::Options where) : options(std::move(where)) {}

  // Chooses the kernel, and compiles nothing.
  void add_step(core::Operation operation, std::string layer, std::string pass, std::vector<Slot> results);
  void leave(std::string layer, std::string pass, std::string reason, int position = 0);
  // The step reads a copy in place of the caller's tensor. What it writes there is copied back.
  void stage(Role role, Blank blank) { staged.push_back({role, std::move(blank)}); }

  Results run(std::initializer_list<Binding> bindings, double momentum = 0) const;
  // Nothing, with nothing written, if PyTorch is to run the call: also if the tensors overlap.
  std::optional<Results> try_run(std::initializer_list<Binding> bindings, double momentum = 0) const;
  void count_left() const;

  plan::Options options;
  std::vector<Slot> staged;
  std::optional<Blank> converted;  // The first result is returned as a copy with these strides.
  std::vector<Step> steps;
  std::vector<Left> left;
  Index workspace_bytes = 0;            // The steps take turns with it.
  bool goes_straight_to_cudnn = false;  // PyTorch would do nothing else with the call.
  // Passes that should be timed before this route is settled, and those of them that PyTorch may run instead.
  std::vector<core::Problem> to_search, to_race;
  std::optional<core::Problem> layer_left;  // What PyTorch is asked for, if the operator has fusions.
  // The route of the backward call that will most likely follow. It runs on any thread, and touches no tensor.
  std::function<Route()> backward;
};

// All that a route depends on.
class Key {
 public:
  // `kind` is any address that tells the operator from others.
  template <class... Parts>
  explicit Key(const void* kind, const Parts&... parts) {
    add(kind), add(settings.load()), (add(parts), ...);
  }
  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

 private:
  template <class T>
  requires(sizeof(T) <= 8 && std::is_trivially_copyable_v<T>) void add(const T& value) { append(&value, sizeof value); }
  template <class T>
  void add(const std::optional<T>& value) {
    add(value.has_value());
    if (value) add(*value);
  }
  void add(const Tensor& tensor);
  void add(IntSpan values) { add(values.size()), append(values.data(), values.size_bytes()); }
  void add(const std::string& text) { add(text.size()), append(text.data(), text.size()); }
  void append(const void* data, std::size_t size) {
    bytes_.resize(bytes_.size() + size);
    std::copy_n(static_cast<const char*>(data), size, bytes_.end() - size);
  }

  fmt::basic_memory_buffer<char, 1024> bytes_;
};

// Whether PyTorch has a kernel to run the call, should the library fail to load its own.
enum class Operator { pytorchs, ours };

using RoutePointer = std::shared_ptr<const Route>;
RoutePointer cached_route(const Key& key);
RoutePointer new_route(const Key& key, Operator owner, const std::function<Route()>& decide);

// The route is loaded, and ready to run. `decide` must depend on nothing but the key and the stored measurements.
template <class Decide>
RoutePointer route_for(const Key& key, Operator owner, const Decide& decide) {
  RoutePointer route = survey != Survey::off && owner == Operator::pytorchs ? nullptr : cached_route(key);
  return route != nullptr ? route : new_route(key, owner, decide);
}

// Returns how many there were.
std::size_t forget_routes();

// Starts in the background on every kernel that the route and its backward call need.
void start_compiling(const Route& route);
// Times what the surveys since the last call have found worth timing.
void measure_surveyed();

}  // namespace haloconv::torch
