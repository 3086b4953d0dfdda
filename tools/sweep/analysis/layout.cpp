#include "sweep/analysis/layout.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "sweep/base/hash.hpp"

namespace haloconv::sweep {
namespace {

// Measured in the distance between the accesses of neighbouring threads.
struct Spacing {
  double of_blocks = 0;
  double of_steps = 0;  // The least between two accesses that one thread makes on one line.
};

Spacing spacing_along(int axis, const Program& program, const std::vector<Supply>& supplies, const Thread& thread) {
  const auto first_addresses = [&](Dim Thread::*index) {
    Thread neighbour = thread;
    ++(neighbour.*index)[axis];
    std::map<const ptx::Instruction*, double> addresses;
    for (const Access& access : trace_thread(program, supplies, neighbour).accesses) {
      addresses.try_emplace(access.site, access.address);
    }
    return addresses;
  };
  auto next_thread = first_addresses(&Thread::thread_index);
  const auto next_block = first_addresses(&Thread::block_index);
  std::vector<Access> own = trace_thread(program, supplies, thread).accesses;
  std::ranges::stable_partition(own, &Access::is_store);
  own.resize(std::min<std::size_t>(own.size(), 500));
  const double least_step = axis > 0 ? 2 : thread.block[1] > 1 ? 8 : 32;
  Spacing spacing;
  for (const Access& access : own) {
    const auto neighbour = next_thread.extract(access.site);
    const double unit = neighbour ? neighbour.mapped() - access.address : 0;
    if (unit == 0 || access.follows_data()) continue;
    const auto far = next_block.find(access.site);
    if (spacing.of_blocks == 0 && far != next_block.end()) spacing.of_blocks = (far->second - access.address) / unit;
    for (const Access& other : own) {
      if (other.input != access.input || other.is_store != access.is_store || other.site->line != access.site->line)
        continue;
      const double step = (other.address - access.address) / unit;
      const bool is_less = spacing.of_steps == 0 || step < spacing.of_steps;
      if (step >= least_step && std::fmod(step, least_step) == 0 && is_less) spacing.of_steps = step;
    }
  }
  return spacing;
}

std::int64_t as_block_size(double one, double other) {
  return one == other && one > 1 && one <= kMostThreadsInBlock && one == std::floor(one) ? std::llround(one) : 0;
}

// As with cooperative groups, which read threadIdx.y only to number the threads of a block.
bool only_numbers_threads(const Program& program, const std::vector<Supply>& supplies) {
  const auto same = [&](const Dim& square, std::int64_t flat) {
    const Trace a = trace_thread(program, supplies, {{16, 16, 1}, {8, 8, 8}, kOne, square});
    const Trace b = trace_thread(program, supplies, {{256, 1, 1}, {8, 8, 8}, kOne, {flat, 0, 0}});
    return std::ranges::equal(a.accesses, b.accesses, {}, &Access::address, &Access::address);
  };
  return program.reads(ptx::kBlockSize, 0) && same({3, 2, 0}, 35) && same({0, 4, 0}, 64) && same({0, 0, 0}, 0);
}

}  // namespace

Layout::Layout(const Program& program, const std::vector<Supply>& supplies, const std::vector<bool>& is_size)
    : reads_thread_index(program.reads(ptx::kThreadIndex)) {
  // What stays the same between these two is a constant of the code.
  std::array<std::vector<Supply>, 2> large = {supplies, supplies};
  for (std::size_t at = 0; at < supplies.size(); ++at) {
    if (!is_size[at] || size_of(program.inputs[at].scalar) < 4) continue;
    large[0][at].number = static_cast<double>(8192 + 256 * at);
    large[1][at].number = static_cast<double>(20480 + 512 * at);
  }
  reads_thread_y = program.reads(ptx::kThreadIndex, 1) && !only_numbers_threads(program, large[0]);
  const Dim usual = reads_thread_y ? Dim{16, 16, 1} : Dim{256, 1, 1};
  const Thread inner{usual, {8, 8, 8}, kOne, {2, reads_thread_y ? 2 : 0, 0}};
  const Trace first = trace_thread(program, supplies, {usual, {8, 8, 8}}),
              second = trace_thread(program, large[0], inner);
  index_arrays = (first.index_arrays | second.index_arrays) & ~(first.bin_arrays | second.bin_arrays);
  compared_size = first.compared_size;
  for (int axis = 0; axis < 3; ++axis) {
    is_used[axis] =
        program.reads(ptx::kBlockIndex, axis) && ((first.folded_axes | second.folded_axes) >> axis & 1) == 0;
    if (is_used[axis]) tiled_by[axis] = first.tiled_by[axis] | second.tiled_by[axis];
    if (tiled_by[axis] != 0 || !program.reads(ptx::kThreadIndex, axis) || (axis > 0 && !reads_thread_y)) continue;
    const Spacing one = spacing_along(axis, program, large[0], inner),
                  other = spacing_along(axis, program, large[1], inner);
    if (is_used[axis]) tile[axis] = as_block_size(one.of_blocks, other.of_blocks);
    if (program.reads(ptx::kBlockSize, axis)) continue;
    stride[axis] = as_block_size(one.of_steps, other.of_steps);
    for (std::size_t at = 0; axis == 0 && stride[0] == 0 && at < supplies.size(); ++at) {
      const bool is_row = one.of_blocks == large[0][at].number && other.of_blocks == large[1][at].number;
      if (is_size[at] && is_row) row_length = static_cast<int>(at);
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
