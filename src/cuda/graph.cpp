#include "cuda/graph.hpp"

namespace haloconv::cuda {

Owned make_stream() {
  api::Handle stream = nullptr;
  check(driver().cuStreamCreate(&stream, api::kNonBlockingStream), "create a stream");
  return {stream, driver().cuStreamDestroy};
}

Owned capture(void* stream, const std::function<void(void* stream)>& enqueue, int mode) {
  const Driver& cu = driver();
  api::Handle graph = nullptr, executable = nullptr;
  check(cu.cuStreamBeginCapture(stream, mode), "begin a capture");
  try {
    enqueue(stream);
  } catch (...) {
    if (cu.cuStreamEndCapture(stream, &graph) == api::kSuccess) cu.cuGraphDestroy(graph);
    throw;
  }
  check(cu.cuStreamEndCapture(stream, &graph), "end a capture");
  const Owned owner(graph, cu.cuGraphDestroy);
  check(cu.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
  return {executable, cu.cuGraphExecDestroy};
}

}  // namespace haloconv::cuda
