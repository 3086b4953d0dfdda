#pragma once

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

#include "cuda/per_process.hpp"

namespace haloconv::cuda {

// On stderr, unless this process has already said so.
inline void warn_once(const std::string& message) {
  struct Said {
    std::mutex mutex;
    std::set<std::string> messages;
  };
  Said& said = per_process<Said>();
  const std::lock_guard lock(said.mutex);
  if (said.messages.insert(message).second) std::fprintf(stderr, "haloconv: %s\n", message.c_str());
}

}  // namespace haloconv::cuda
