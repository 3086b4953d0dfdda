#include "torch/background.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "core/device.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "cuda/per_process.hpp"

namespace haloconv::torch {
namespace {

constexpr int kMostThreads = 32;

struct Pool {
  const int most_threads = std::min(core::this_cpu().threads, kMostThreads);
  std::mutex mutex;
  std::condition_variable idle;
  std::deque<std::function<void()>> tasks;
  std::set<std::pair<int, std::string>> kernels;
  int threads = 0;
  std::uint64_t running = 0, finished = 0;
  bool abandoned = false;

  // A thread ends when it finds nothing to do.
  void work() {
    std::unique_lock lock(mutex);
    while (!tasks.empty()) {
      const std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      ++running;
      lock.unlock();
      try {
        task();
      } catch (const std::exception&) {
      }
      lock.lock();
      --running, ++finished;
    }
    if (--threads == 0) idle.notify_all();
  }
};

}  // namespace

void in_background(std::function<void()> task) {
  Pool& pool = cuda::per_process<Pool>();
  const std::lock_guard lock(pool.mutex);
  if (pool.abandoned) return;
  pool.tasks.push_back(std::move(task));
  if (pool.threads == pool.most_threads) return;
  std::thread(&Pool::work, &pool).detach();
  ++pool.threads;
}

void compile_in_background(const std::vector<cuda::Kernel>& kernels, int ordinal) {
  Pool& pool = cuda::per_process<Pool>();
  for (const cuda::Kernel& kernel : kernels) {
    if (const std::lock_guard lock(pool.mutex); !pool.kernels.emplace(ordinal, kernel.source()).second) continue;
    in_background([kernel, ordinal] { cuda::binaries_for({kernel}, cuda::target_of(ordinal)); });
  }
}

std::uint64_t wait_for_background(std::chrono::milliseconds longest) {
  Pool& pool = cuda::per_process<Pool>();
  std::unique_lock lock(pool.mutex);
  pool.idle.wait_for(lock, longest, [&] { return pool.threads == 0; });
  return pool.tasks.size() + pool.running;
}

std::uint64_t finished_in_background() {
  Pool& pool = cuda::per_process<Pool>();
  const std::lock_guard lock(pool.mutex);
  return pool.finished;
}

void abandon_background() {
  Pool& pool = cuda::per_process<Pool>();
  std::unique_lock lock(pool.mutex);
  pool.abandoned = true;
  pool.tasks.clear();
  pool.idle.wait(lock, [&] { return pool.threads == 0; });
}

}  // namespace haloconv::torch
