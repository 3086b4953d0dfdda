#include "cuda/timing.hpp"

#include <algorithm>

#include "cuda/graph.hpp"
#include "cuda/stopwatch.hpp"

namespace haloconv::cuda {
namespace {

constexpr std::size_t kFewestReplays = 3, kMostReplays = 15;
constexpr double kEnoughMicroseconds = 60e3;
// Far more than any L2 cache.
constexpr core::Index kFlushBytes = 512 << 20;

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

ReplayTimer::ReplayTimer(int ordinal, core::Index flush_bytes, std::size_t most_replays)
    : ordinal_(ordinal),
      most_replays_(most_replays),
      flush_(ordinal, std::min(flush_bytes, gpu_at(ordinal).memory_bytes / 16)) {}

double ReplayTimer::time(const std::function<void(void* stream)>& enqueue) const {
  const Driver& cu = driver();
  const DeviceScope scope(ordinal_);
  const Owned stream = make_stream();
  const Stopwatch stopwatch;

  // One plain call first: whatever it loads or allocates could not be captured.
  synchronize(ordinal_);
  enqueue(stream.get());
  synchronize(ordinal_);
  const Owned graph = capture(stream.get(), enqueue);

  std::vector<double> times;
  double total = 0;
  while (times.size() < kFewestReplays || (times.size() < most_replays_ && total < kEnoughMicroseconds)) {
    check(cu.cuMemsetD8Async(flush_.data(), 0, flush_.size(), stream.get()), "flush the L2 cache");
    times.push_back(stopwatch.microseconds(
        stream.get(), [&] { check(cu.cuGraphLaunch(graph.get(), stream.get()), "replay a graph"); }));
    total += times.back();
  }
  return median(times);
}

double time_on_gpu(int ordinal, const std::function<void(void* stream)>& enqueue) {
  return ReplayTimer(ordinal, kFlushBytes, kMostReplays).time(enqueue);
}

}  // namespace haloconv::cuda
