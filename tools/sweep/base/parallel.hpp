#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace haloconv::sweep {

// Calls work(item, lane) for each item, on `lanes` threads. The first exception ends the work and is passed on.
inline void for_each_in_parallel(std::size_t items, int lanes, const std::function<void(std::size_t, int)>& work) {
  std::atomic<std::size_t> next = 0;
  std::exception_ptr failure;
  std::once_flag first_failure;
  const auto drain = [&](int lane) {
    try {
      for (std::size_t item = 0; (item = next++) < items;) work(item, lane);
    } catch (...) {
      next = items;
      std::call_once(first_failure, [&] { failure = std::current_exception(); });
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int lane = 1; lane < lanes && static_cast<std::size_t>(lane) < items; ++lane)
      threads.emplace_back(drain, lane);
    drain(0);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace haloconv::sweep
