#pragma once

#include <cstddef>
#include <functional>

#include "cuda/gpu.hpp"

namespace haloconv::cuda {

// Times graph replays, each after an L2 flush. It keeps the memory that it flushes with, which is slow to allocate.
class ReplayTimer {
 public:
  // Writing `flush_bytes` also keeps the GPU busy while the host queues the replay.
  ReplayTimer(int ordinal, core::Index flush_bytes, std::size_t most_replays);

  // The median, in microseconds, for what `enqueue` puts on the stream.
  double time(const std::function<void(void* stream)>& enqueue) const;

 private:
  int ordinal_;
  std::size_t most_replays_;
  DeviceMemory flush_;
};

}  // namespace haloconv::cuda
