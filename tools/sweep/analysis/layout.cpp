#include "sweep/analysis/layout.hpp"

#include <algorithm>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {

Layout::Layout(const Program& program, const Trace& first_trace) : reads_thread_y(program.mentions("threadIdx", 1)) {
  for (int axis = 0; axis < 3; ++axis) {
    reads_thread_index |= program.mentions("threadIdx", axis);
    is_used[axis] = program.mentions("blockIdx", axis) && (first_trace.folded_axes >> axis & 1) == 0;
    if (!is_used[axis]) continue;
    tiled_by[axis] = first_trace.tiled_by[axis];
    if (tiled_by[axis] == 0 && first_trace.tile[axis] <= kMostThreadsInBlock) {
      tile[axis] = static_cast<std::int64_t>(first_trace.tile[axis]);
    }
  }
}

std::int64_t Layout::span(int axis, const Dim& block) const {
  std::int64_t positions = 1;
  for (int other = 0; other < 3; ++other) positions *= (tiled_by[axis] >> other & 1) != 0 ? block[other] : 1;
  return positions;
}

Dim Layout::grid_for(const Dim& extent, const Dim& block) const {
  Dim grid;
  for (int axis = 0; axis < 3; ++axis) grid[axis] = (extent[axis] - 1) / span(axis, block) + 1;
  return grid;
}

Thread Layout::thread_at(const Dim& position, const Dim& block, const Dim& grid, double lane) const {
  Thread thread{block, grid};
  for (int axis = 0; axis < 3; ++axis) {
    thread.thread_index[axis] = static_cast<std::int64_t>(lane * static_cast<double>(block[axis] - 1));
  }
  for (int axis = 0; axis < 3; ++axis) {
    std::int64_t rest = position[axis];
    for (int other = 0; other < 3; ++other) {
      if ((tiled_by[axis] >> other & 1) == 0) continue;
      thread.thread_index[other] = rest % block[other];
      rest /= block[other];
    }
    thread.block_index[axis] = rest;
  }
  return thread;
}

std::vector<Thread> Layout::sample(const Dim& extent, const Dim& block, bool is_thorough) const {
  const Dim grid = grid_for(extent, block);
  std::vector<Thread> threads;
  const auto add = [&](double lane, const auto& position_along) {
    Dim position;
    for (int axis = 0; axis < 3; ++axis)
      position[axis] = std::clamp<std::int64_t>(position_along(axis), 0, extent[axis] - 1);
    threads.push_back(thread_at(position, block, grid, lane));
  };
  add(0, [&](int) { return 0; });
  threads.back().loads_large_values = false;
  add(1, [&](int axis) { return extent[axis] - 1; });
  add(0, [&](int axis) { return (grid[axis] - 1) * span(axis, block); });
  add(0.3, [&](int axis) { return extent[axis] / 2 + 1; });
  for (std::uint64_t draw = 0; draw < (is_thorough ? 12 : 2); ++draw) {
    add(static_cast<double>(draw % 5) / 4, [&](int axis) { return scramble(3 * draw + axis) % extent[axis]; });
  }
  if (!is_thorough) return threads;
  for (const int inset : {0, 1, 2, 4, 16}) {
    add(inset > 1 ? 0.5 : 0, [&](int axis) { return extent[axis] - 1 - inset; });
    add(inset > 1 ? 0.5 : 1, [&](int) { return inset; });
  }
  add(1, [&](int axis) { return span(axis, block) - 1; });
  for (int far = 0; far < 3 && axes() > 1; ++far) add(1, [&](int axis) { return axis == far ? extent[axis] : 0; });
  return threads;
}

}  // namespace haloconv::sweep
