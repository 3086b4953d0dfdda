#pragma once

#include "core/integers.hpp"

namespace haloconv::cpu {

// Starts helper threads, so that jobs of up to `threads` threads find them waiting.
void reserve_threads(int threads);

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
