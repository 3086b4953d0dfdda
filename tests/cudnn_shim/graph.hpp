#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "cudnn_shim/backend_names.hpp"
#include "cudnn_shim/trial.hpp"

namespace haloconv::cudnn_test {

// One descriptor of the graph interface.
class Node {
 public:
  explicit Node(int kind) { cudnnBackendCreateDescriptor(kind, &handle); }
  ~Node() { cudnnBackendDestroyDescriptor(handle); }
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  template <class T>
  Node& set(int attribute, int type, const T& value) {
    cudnnBackendSetAttribute(handle, attribute, type, 1, &value);
    return *this;
  }
  template <class T>
  Node& set(int attribute, int type, const std::vector<T>& values) {
    cudnnBackendSetAttribute(handle, attribute, type, std::ssize(values), values.data());
    return *this;
  }
  Node& set(int attribute, const Node& part) { return set(attribute, cudnn::backend::kDescriptorType, part.handle); }

  void* handle = nullptr;
};

// A trial's call as PyTorch sends it through the graph interface. A test may change the parts before it runs.
class Graph {
 public:
  explicit Graph(const Trial& trial);

  int execute(cudnnHandle_t handle);

  Node x, w, sum, z, bias, y, convolution, activation, pack;
  int engine_note = cudnn::backend::kUsesTensorCores;
  std::vector<void*> other_operations;

 private:
  // Its parts are destroyed before the plan is made.
  void describe(Node& graph, std::deque<Node>& parts);

  const Trial& trial_;
};

}  // namespace haloconv::cudnn_test
