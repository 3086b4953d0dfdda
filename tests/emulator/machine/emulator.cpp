#include "emulator/emulator.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "cpu/thread_pool.hpp"
#include "emulator/machine/block.hpp"
#include "emulator/machine/host_compiler.hpp"

namespace haloconv::emulator {
namespace {

using core::Index;

constexpr int kParameterBytes = 4096, kRegisterFile = 65536;

void check_limits(const core::Gpu& gpu, const cuda::Launch& launch, const Entry& entry) {
  const auto require = [](const char* what, Index value, Index least, Index most) {
    if (value < least || value > most) fault("{} is {}, but must be {} to {}", what, value, least, most);
  };
  require("the grid's width", launch.grid[0], 0, std::numeric_limits<int>::max());
  require("the grid's height", launch.grid[1], 0, 65535);
  require("the grid's depth", launch.grid[2], 0, 65535);
  require("the thread count", launch.threads, 1, std::min(entry.threads, kMaxWarps * kLanes));
  require("the size of shared memory", launch.shared_bytes, 0, gpu.shared_bytes);
  require("the size of the parameters", std::ssize(launch.params), 1, kParameterBytes - sizeof(kernels::Operands));
  require("the size of the parameters", std::ssize(launch.params), entry.params_bytes, entry.params_bytes);
  require("the number of tensor maps", std::ssize(launch.maps), 0, gpu.arch >= 90 ? kernels::Operands::kMaps : 0);
}

// What the compiler gives each thread of a kernel that moves registers between warpgroups: all that its bounds allow.
int registers_at_launch(const Entry& entry) {
  const Index threads = core::round_up(entry.threads, kGroupThreads) * std::max(entry.min_blocks, 1);
  return std::min<Index>(256, kRegisterFile / threads / 8 * 8);
}

void leave() {
  if (!block().thread().accumulations.empty()) fault("exits before the wgmma_wait for a wgmma");
  if (!block().thread().stores.empty()) fault("exits before the wait_for_stores for a TMA store");
  leave_barriers();
}

bool make_progress() {
  if (finish_an_awaited_load()) return true;
  if (block().grid_waiters.empty()) return false;
  block().global.note_wait_for_previous_grid();
  block().scheduler.wake(block().grid_waiters);
  return true;
}

void run_block(Block& state, const Entry& entry, const void* params) {
  const int threads = state.grid.threads;
  state.threads.resize(threads);
  state.warpgroups.resize(core::ceil_div(threads, kGroupThreads));
  state.warps.resize(core::ceil_div(threads, kLanes), {.live = ~0U, .registers = registers_at_launch(entry)});
  state.warps.back().live >>= core::round_up(threads, kLanes) - threads;
  state.global.begin_block();
  running_block = &state;
  const auto body = [&] {
    entry.run(state.grid.operands, params);
    leave();
  };
  state.scheduler.run(threads, body, make_progress);
  check_no_load_is_left();
  for (std::size_t warp = 0; warp < state.warps.size(); ++warp) {
    if (state.warps[warp].registers != state.warps[warp / 4 * 4].registers) {
      fault("the warps of warpgroup {} do not all change their registers alike", warp / 4);
    }
  }
}

void run_launch(const Machine& machine, const cuda::Launch& launch, const kernels::Operands& operands,
                GlobalMemory& global, Scheduler& scheduler) {
  const Entry& entry = load_kernel(launch.kernel, machine.gpu.arch, machine.overlay);
  check_limits(machine.gpu, launch, entry);
  const Index blocks = core::product(launch.grid);
  if (blocks == 0) return;
  Grid grid{.operands = operands, .arch = machine.gpu.arch, .threads = launch.threads};
  std::ranges::copy(launch.grid, grid.blocks.begin());
  for (const cuda::TensorMap& map : launch.maps) grid.maps.emplace_back(map, cuda::base_of(map, operands));
  alignas(64) std::array<std::byte, kParameterBytes> params{};
  std::ranges::copy(launch.params, params.begin());

  SharedMemory shared;
  global.begin_launch(launch.starts_early && machine.gpu.arch >= 90);
  const bool backwards = scheduler.random() % 2 == 0;
  for (Index step = 0; step < blocks; ++step) {
    Block state{grid, scheduler, global, shared};
    Index rest = backwards ? blocks - 1 - step : step;
    for (int axis = 0; axis < 3; rest /= launch.grid[axis++]) state.index[axis] = rest % launch.grid[axis];
    shared.reset(launch.shared_bytes, launch.threads);
    try {
      run_block(state, entry, params.data());
    } catch (const Fault& error) {
      fault("block ({}, {}, {}): {}", state.index[0], state.index[1], state.index[2], error.what());
    }
  }
  global.end_launch();
}

}  // namespace

void run(const Machine& machine, const std::vector<cuda::Launch>& launches, const kernels::Operands& operands,
         const std::vector<Region>& regions) {
  GlobalMemory global(regions);
  Scheduler scheduler(machine.seed);
  for (const cuda::Launch& launch : launches) {
    try {
      run_launch(machine, launch, rebound(operands, launch.rebinding), global, scheduler);
    } catch (const Fault& error) {
      fault("{}: {}", launch.kernel.name, error.what());
    }
  }
}

void compile(const Machine& machine, const std::vector<cuda::Kernel>& kernels) {
  std::vector<cuda::Kernel> distinct;
  for (const cuda::Kernel& kernel : kernels) {
    if (std::ranges::find(distinct, kernel) == distinct.end()) distinct.push_back(kernel);
  }
  const int threads = core::this_cpu().threads;
  cpu::reserve_threads(threads);
  cpu::parallel_for(std::ssize(distinct), threads, [&](Index index, int) {
    try {
      load_kernel(distinct[index], machine.gpu.arch, machine.overlay);
    } catch (const std::exception&) {
      // The run that needs the kernel reports this.
    }
  });
}

}  // namespace haloconv::emulator
