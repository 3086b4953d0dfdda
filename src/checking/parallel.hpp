#pragma once

#include <algorithm>

#include "core/device.hpp"
#include "cpu/thread_pool.hpp"

namespace haloconv::checking {

// Calls body(begin, end) on every core, for ranges of `grain` that cover [0, count). The body must not throw.
template <class Body>
void for_each_range(core::Index count, core::Index grain, const Body& body) {
  static const int threads = core::this_cpu().threads;
  cpu::reserve_threads(threads);
  cpu::parallel_for(core::ceil_div(count, grain), threads,
                    [&](core::Index task, int) { body(task * grain, std::min(count, (task + 1) * grain)); });
}

}  // namespace haloconv::checking
