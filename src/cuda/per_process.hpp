#pragma once

#include <atomic>
#include <memory>

#include "platform/system.hpp"

namespace haloconv::cuda {

// The one T of this process. A forked child starts with a new one, since its parent's may be locked by a thread
// that the child does not have. It is never destroyed: other threads may still use it while the process exits.
template <class T>
T& per_process() {
  static constinit std::atomic<T*> instance{nullptr};
  T* found = instance.load(std::memory_order_acquire);
  if (found != nullptr) return *found;
  platform::call_in_forked_child([] { instance.store(nullptr); });
  auto fresh = std::make_unique<T>();
  return instance.compare_exchange_strong(found, fresh.get()) ? *fresh.release() : *found;
}

}  // namespace haloconv::cuda
