#include <algorithm>

#include "cuda/gpu.hpp"
#include "cuda/graph.hpp"

namespace haloconv::cuda {
namespace {

constexpr std::size_t kFewestReplays = 3, kMostReplays = 15;
constexpr double kEnoughMicroseconds = 60e3;
// Far more than any L2 cache. Writing it also keeps the GPU busy while the host queues the replay.
constexpr core::Index kFlushBytes = 512 << 20;

Owned make_event() {
  api::Handle event = nullptr;
  check(driver().cuEventCreate(&event, 0), "create an event");
  return {event, driver().cuEventDestroy};
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

double time_on_gpu(int ordinal, const std::function<void(void* stream)>& enqueue) {
  const Driver& cu = driver();
  const DeviceScope scope(ordinal);
  const DeviceMemory flush(ordinal, std::min(kFlushBytes, gpu_at(ordinal).memory_bytes / 16));
  const Owned stream = make_stream(), start = make_event(), stop = make_event();

  // One plain call first: whatever it loads or allocates could not be captured.
  synchronize(ordinal);
  enqueue(stream.get());
  synchronize(ordinal);
  const Owned graph = capture(stream.get(), enqueue);

  std::vector<double> times;
  double total = 0;
  while (times.size() < kFewestReplays || (times.size() < kMostReplays && total < kEnoughMicroseconds)) {
    float milliseconds = 0;
    check(cu.cuMemsetD8Async(flush.data(), 0, flush.size(), stream.get()), "flush the L2 cache");
    check(cu.cuEventRecord(start.get(), stream.get()), "record an event");
    check(cu.cuGraphLaunch(graph.get(), stream.get()), "replay a graph");
    check(cu.cuEventRecord(stop.get(), stream.get()), "record an event");
    check(cu.cuEventSynchronize(stop.get()), "finish the timed work");
    check(cu.cuEventElapsedTime(&milliseconds, start.get(), stop.get()), "read a timer");
    times.push_back(1e3 * milliseconds);
    total += times.back();
  }
  return median(times);
}

}  // namespace haloconv::cuda
