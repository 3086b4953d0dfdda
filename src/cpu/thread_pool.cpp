#include "cpu/thread_pool.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "platform/system.hpp"

namespace haloconv::cpu {
namespace {

using core::Index;

constexpr std::chrono::milliseconds kPollInterval(20);

// That of the job which this thread works on, and whether the thread is a helper, which must not poll it.
thread_local Interruptible* interruptible = nullptr;
thread_local bool is_helper = false;

struct Job {
  TaskFunction function;
  const void* context;
  Index tasks;
  int slots;
  Interruptible* callers = interruptible;
  std::fenv_t rounding{};  // The caller's, so that a result does not depend on which thread computed it.
  std::atomic<int> helpers_inside{0};
  int slots_taken = 1;
  Job* next = nullptr;

  struct alignas(64) Share {
    std::atomic<Index> taken{0};
  };
  std::array<Share, 64> shares{};

  // Each thread starts on a share of its own and then helps with the others. So its tasks are neighbours, which reuse
  // its cache, and threads do not queue to fault in the same pages of a new output.
  void work(int slot) {
    const Index count = std::min<Index>(slots, std::ssize(shares));
    const auto start_of = [&](Index share) { return tasks / count * share + std::min(share, tasks % count); };
    for (Index turn = 0; turn < count; ++turn) {
      const Index share = (slot + turn) % count, first = start_of(share), size = start_of(share + 1) - first;
      std::atomic<Index>& taken = shares[share].taken;
      for (Index task = 0; taken < size && (task = taken++) < size;) {
        if (Interruptible::has_stopped()) return;
        function(context, first + task, slot);
      }
    }
  }
};

// Waking a sleeping thread costs about as much as a small layer, and layers come in quick succession.
template <class Condition>
void spin_briefly(Condition done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!done() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

class Pool {
 public:
  void reserve(int helpers) {
    if (helpers_ >= helpers) return;
    const std::lock_guard lock(mutex_);
    try {
      for (; helpers_ < helpers; ++helpers_) platform::start_helper_thread([this] { help(); });
    } catch (const std::system_error&) {
      helpers_ = helpers;  // The system allows no more. Jobs finish with however many there are.
    }
  }

  void run(Job& job) {
    std::unique_lock lock(mutex_);
    job.next = open_jobs_.load();
    open_jobs_ = &job;
    lock.unlock();
    for (int slot = 1; slot < job.slots; ++slot) job_opened_.notify_one();

    job.work(0);

    lock.lock();
    close(job);
    lock.unlock();
    const auto finished = [&] { return job.helpers_inside == 0; };
    spin_briefly(finished);
    lock.lock();
    while (!helper_left_.wait_for(lock, kPollInterval, finished)) {
      lock.unlock();
      Interruptible::has_stopped();
      lock.lock();
    }
  }

 private:
  void close(const Job& job) {
    if (open_jobs_ == &job) open_jobs_ = job.next;
    for (Job* other = open_jobs_; other != nullptr; other = other->next) {
      if (other->next == &job) other->next = job.next;
    }
  }

  [[noreturn]] void help() {
    is_helper = true;
    const auto has_work = [this] { return open_jobs_ != nullptr; };
    while (true) {
      spin_briefly(has_work);
      std::unique_lock lock(mutex_);
      job_opened_.wait(lock, has_work);
      Job& job = *open_jobs_;
      const int slot = job.slots_taken++;
      if (job.slots_taken == job.slots) close(job);
      ++job.helpers_inside;
      lock.unlock();

      std::fesetenv(&job.rounding);
      interruptible = job.callers;
      job.work(slot);

      lock.lock();
      if (--job.helpers_inside == 0) helper_left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_opened_, helper_left_;
  std::atomic<Job*> open_jobs_{nullptr};  // Written under the mutex.
  std::atomic<int> helpers_{0};
};

// A pool is never destroyed: its threads outlive main. A forked child has none of them, and may have inherited a
// locked mutex, so it starts a new one.
std::atomic<Pool*> current_pool{nullptr};
[[maybe_unused]] const bool kHandlesFork = (platform::call_in_forked_child([] { current_pool = nullptr; }), true);

Pool& pool() {
  Pool* existing = current_pool;
  if (existing != nullptr) return *existing;
  auto* fresh = new Pool;
  if (current_pool.compare_exchange_strong(existing, fresh)) return *fresh;
  delete fresh;
  return *existing;
}

}  // namespace

void reserve_threads(int threads) {
  if (threads > 1) pool().reserve(threads - 1);
}

Interruptible::Interruptible(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)),
      next_poll_(std::chrono::steady_clock::now() + kPollInterval),
      outer_(std::exchange(interruptible, this)) {}

Interruptible::~Interruptible() { interruptible = outer_; }

bool Interruptible::has_stopped() {
  Interruptible* const self = interruptible;
  if (self == nullptr) return false;
  if (!is_helper && !self->stopped_ && std::chrono::steady_clock::now() >= self->next_poll_) {
    self->stopped_ = self->should_stop_();
    self->next_poll_ = std::chrono::steady_clock::now() + kPollInterval;
  }
  return self->stopped_;
}

void run_tasks(Index tasks, int threads, TaskFunction function, const void* context) {
  if (threads <= 1 || tasks <= 1) {
    for (Index task = 0; task < tasks && !Interruptible::has_stopped(); ++task) function(context, task, 0);
  } else {
    Job job{function, context, tasks, static_cast<int>(std::min<Index>(threads, tasks))};
    std::fegetenv(&job.rounding);
    reserve_threads(job.slots);
    pool().run(job);
  }
  if (Interruptible::has_stopped()) throw Interrupted();
}

}  // namespace haloconv::cpu
