#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <stdexcept>

#include "core/integers.hpp"

namespace haloconv::cpu {

// Starts helper threads, so that jobs of up to `threads` threads find them waiting.
void reserve_threads(int threads);

struct Interrupted : std::runtime_error {
  Interrupted() : runtime_error("the call was interrupted, and its outputs are partly written") {}
};

// While it lives, this thread's parallel loops call `should_stop` every 20 ms or so, on this thread. Once that gives
// true they leave their other tasks undone and throw Interrupted. It must not throw.
class Interruptible {
 public:
  explicit Interruptible(std::function<bool()> should_stop);
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  // For a task that may run long, on whichever thread: whether it should return at once.
  static bool has_stopped();

 private:
  std::function<bool()> should_stop_;
  std::chrono::steady_clock::time_point next_poll_;
  std::atomic<bool> stopped_{false};
  Interruptible* outer_;
};

using TaskFunction = void (*)(const void* context, core::Index task, int slot);
void run_tasks(core::Index tasks, int threads, TaskFunction function, const void* context);

// Calls body(task, slot) once for each task, on the calling thread and on up to threads - 1 helpers. Calls that
// overlap in time have different slots, all under `threads`. The body must not throw.
// Several threads may call this at once, and so may a forked child.
template <class Body>
void parallel_for(core::Index tasks, int threads, const Body& body) {
  run_tasks(
      tasks, threads,
      [](const void* context, core::Index task, int slot) { (*static_cast<const Body*>(context))(task, slot); }, &body);
}

}  // namespace haloconv::cpu
