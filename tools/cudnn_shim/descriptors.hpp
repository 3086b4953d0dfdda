#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

namespace haloconv::cudnn {

// What a program has set in one descriptor of the graph interface. cuDNN's own descriptors do not give all of it back.
struct Descriptor {
  // At most one of these is filled: none if we do not know the attribute's type.
  struct Value {
    std::vector<std::int64_t> integers;  // Also enumerations, booleans and addresses.
    std::vector<double> reals;
    std::vector<std::shared_ptr<const Descriptor>> parts;
  };

  int kind = -1;
  std::map<int, Value> attributes;
  std::shared_ptr<const Descriptor> graph;  // Of an engine, a heuristic, a config or a plan.
  bool uses_tensor_cores = false;           // Of a plan: its engine does.
};

// Follows the calls that cuDNN has accepted, on any thread.
class Descriptors {
 public:
  void create(void* handle, int kind);
  void destroy(void* handle);
  void set(void* handle, int attribute, int type, std::int64_t count, const void* values);
  // cuDNN has filled these from that one, as it fills configs from a heuristic.
  void derive(void* source, std::span<void* const> handles);
  void note_tensor_cores(void* plan, bool used);

  // Empty for a handle that was never seen.
  Descriptor copy_of(void* handle);

 private:
  std::mutex mutex_;
  std::unordered_map<void*, Descriptor> by_handle_;
};

}  // namespace haloconv::cudnn
