#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "emulator/machine/fiber.hpp"

namespace haloconv::emulator {

inline constexpr int kLanes = 32, kMaxWarps = 32;

struct ThreadSet {
  std::uint32_t warps = 0;  // Those with a lane in the set.
  std::array<std::uint32_t, kMaxWarps> lanes{};

  bool empty() const { return warps == 0; }
  void insert(int thread) {
    warps |= 1U << thread / kLanes;
    lanes[thread / kLanes] |= 1U << thread % kLanes;
  }
};

// Runs the threads of one block as fibers. A warp goes on until all its lanes are blocked; then the first warp that
// can run, in an order that is shuffled now and then, takes over. So warps drift as far apart as the kernel allows.
class Scheduler {
 public:
  explicit Scheduler(std::uint64_t seed) : random_(seed) {}

  // Runs `body` in every thread. When all are blocked it calls `make_progress`; if that has nothing to do, the block is
  // deadlocked. Throws a Fault for that, and for the first exception of a thread.
  void run(int threads, const std::function<void()>& body, const std::function<bool()>& make_progress);

  int thread() const { return thread_; }
  const Stack& stack() const;
  std::uint32_t random() { return random_(); }

  // Blocks in `waiters` until `ready()`. `describe()` names what is awaited, for the report of a deadlock.
  template <class Ready, class Describe>
  void wait_until(ThreadSet& waiters, Ready ready, Describe describe) {
    while (!ready()) {
      waiters.insert(thread_);
      suspend();
      if (deadlocked_) confess(describe());
    }
  }

  void wake(ThreadSet& waiters);
  // The same, and the woken threads run before the caller goes on.
  void yield_to(ThreadSet& waiters);

 private:
  [[noreturn]] static void start();
  int take_next(std::uint32_t among_warps);
  void suspend(std::uint32_t among_warps = ~0U);
  void resume(int thread);
  [[gnu::noinline]] void confess(const std::string& awaited);
  [[noreturn]] void report_deadlock();

  std::minstd_rand random_;
  std::vector<int> warp_order_;
  bool high_lanes_first_ = false;
  ThreadSet runnable_;
  int thread_ = 0;
  Context host_;
  std::vector<Context> contexts_;
  std::vector<bool> finished_;
  int unfinished_ = 0;
  const std::function<void()>* body_ = nullptr;
  std::string failure_;

  bool deadlocked_ = false;
  struct Stuck {
    std::vector<int> threads;
    std::string call_stack;
  };
  std::map<std::string, Stuck> stuck_;
};

}  // namespace haloconv::emulator
