#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "sweep/base/parallel.hpp"

namespace haloconv::sweep {

// Makes items on other threads, a bounded way ahead of a consumer that takes them in order.
template <class Item>
class Ahead {
 public:
  Ahead(std::size_t count, int lanes, std::function<Item(std::size_t index, int lane)> make) : promises_(count) {
    for (std::promise<Item>& promise : promises_) futures_.push_back(promise.get_future());
    producer_ = std::jthread([this, count, lanes, make = std::move(make)] {
      for_each_in_parallel(count, lanes, [&](std::size_t index, int lane) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return is_closed_ || index < taken_ + 32 * static_cast<std::size_t>(lanes); });
        if (is_closed_) return;
        lock.unlock();
        std::promise<Item> promise = std::move(promises_[index]);
        try {
          promise.set_value(make(index, lane));
        } catch (...) {
          promise.set_exception(std::current_exception());
        }
      });
    });
  }

  ~Ahead() {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

  Item next() {
    std::unique_lock lock(mutex_);
    std::future<Item>& future = futures_[taken_++];
    changed_.notify_all();
    lock.unlock();
    return future.get();
  }

 private:
  std::vector<std::promise<Item>> promises_;
  std::vector<std::future<Item>> futures_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t taken_ = 0;
  bool is_closed_ = false;
  std::jthread producer_;  // Last, so that it is joined first.
};

}  // namespace haloconv::sweep
