#include "cudnn_shim/scratch.hpp"

#include <map>
#include <memory>
#include <mutex>

#include "core/error.hpp"
#include "cuda/driver.hpp"
#include "cuda/per_process.hpp"
#include "cudnn_shim/layer.hpp"

namespace haloconv::cudnn {
namespace {

// What a pool keeps between calls. The device's default pool keeps nothing, and is the program's to configure.
constexpr std::uint64_t kKeptBytes = 256 << 20;

struct Pools {
  std::mutex mutex;
  std::map<int, cuda::api::Handle> by_device;  // A pool belongs to no context.
};

cuda::api::Handle pool_on(int device) {
  Pools& pools = cuda::per_process<Pools>();
  const std::lock_guard lock(pools.mutex);
  cuda::api::Handle& pool = pools.by_device[device];
  if (pool != nullptr) return pool;
  const cuda::RelaxedCapture relaxed;
  const cuda::api::PoolProperties properties{.device = device};
  std::uint64_t kept = kKeptBytes;
  cuda::api::Handle made = nullptr;
  cuda::check(cuda::driver().cuMemPoolCreate(&made, &properties), "create a memory pool");
  cuda::check(cuda::driver().cuMemPoolSetAttribute(made, cuda::api::kPoolReleaseThreshold, &kept),
              "set up a memory pool");
  return pool = made;
}

}  // namespace

Scratch::Scratch(std::size_t bytes, void* workspace, std::size_t workspace_bytes, int device, void* stream)
    : stream_(stream) {
  if (bytes == 0) return;
  if (workspace != nullptr) data_ = std::align(kAlignment, bytes, workspace, workspace_bytes);
  if (data_ != nullptr) return;
  if (cuda::driver().cuMemAllocFromPoolAsync(&data_, bytes, pool_on(device), stream) != cuda::api::kSuccess) {
    throw PassOn(fmt::format("there is no room for {} bytes of workspace", bytes));
  }
  pooled_ = true;
}

Scratch::~Scratch() {
  if (pooled_) cuda::driver().cuMemFreeAsync(data_, stream_);
}

}  // namespace haloconv::cudnn
