#include <algorithm>
#include <bit>
#include <string_view>

#include "emulator/machine/block.hpp"

namespace haloconv::emulator {
namespace {

void execute_if_all_arrived(Warp& warp) {
  if (warp.arrived == 0 || warp.arrived != warp.live) return;
  warp.execute(warp.arguments);
  warp.arrived = 0;
  ++warp.meetings;
  block().scheduler.wake(warp.waiters);
}

int live_warps() {
  return std::ranges::count_if(block().warps, [](const Warp& warp) { return warp.live != 0; });
}

void open_if_all_arrived(BlockBarrier& barrier) {
  if (barrier.arrived == 0 || barrier.arrived != barrier.expected) return;
  barrier.arrived = 0;
  ++barrier.generation;
  block().scheduler.wake(barrier.waiters);
}

struct Arrival {
  int id, warps;
  u32 generation;
};

// The hardware counts warps, not threads.
void arrive_as_warp(const LaneArguments& lanes) {
  const Arrival first = *static_cast<Arrival*>(lanes[std::countr_zero(block().warp().live)]);
  BlockBarrier& barrier = block().barriers[first.id];
  for (void* lane : lanes) {
    auto* arrival = static_cast<Arrival*>(lane);
    if (arrival == nullptr) continue;
    if (arrival->id != first.id) fault("lanes of one warp are at barriers {} and {}", first.id, arrival->id);
    arrival->generation = barrier.generation;
  }
  const int expected = first.id == 0 ? live_warps() : first.warps;
  if (barrier.arrived > 0 && barrier.expected != expected) {
    fault("barrier {} is used for {} and for {} threads at once", first.id, barrier.expected * kLanes,
          expected * kLanes);
  }
  barrier.expected = expected;
  ++barrier.arrived;
  open_if_all_arrived(barrier);
}

void sync_on(const char* instruction, int id, int warps) {
  Arrival arrival{id, warps, 0};
  meet(instruction, &arrival, arrive_as_warp);
  BlockBarrier& barrier = block().barriers[id];
  block().scheduler.wait_until(
      barrier.waiters, [&] { return barrier.generation != arrival.generation; },
      [&] {
        return fmt::format("{} (barrier {}: {} of {} warps have come)", instruction, id, barrier.arrived,
                           barrier.expected);
      });
}

}  // namespace

void meet(const char* instruction, void* arguments, void (*execute)(const LaneArguments&)) {
  Warp& warp = block().warp();
  if (warp.arrived != 0 && warp.instruction != instruction && std::string_view(warp.instruction) != instruction) {
    fault("the warp has diverged: this lane is at {}, and lanes {:#010x} are at {}", instruction, warp.arrived,
          warp.instruction);
  }
  const int lane = thread_index() % kLanes;
  warp.instruction = instruction;
  warp.execute = execute;
  warp.arguments[lane] = arguments;
  warp.arrived |= 1U << lane;
  const u32 meeting = warp.meetings;
  execute_if_all_arrived(warp);
  block().scheduler.wait_until(
      warp.waiters, [&] { return warp.meetings != meeting; },
      [&] { return fmt::format("the rest of their warp at {}", instruction); });
}

void require_whole_warp(const char* instruction) {
  if (block().warp().live != ~0U) fault("{} needs all 32 lanes, and has {:#010x}", instruction, block().warp().live);
}

void leave_barriers() {
  Warp& warp = block().warp();
  const int lane = thread_index() % kLanes;
  warp.live &= ~(1U << lane);
  warp.arguments[lane] = nullptr;
  execute_if_all_arrived(warp);
  if (warp.live != 0) return;
  block().barriers[0].expected = live_warps();
  open_if_all_arrived(block().barriers[0]);
}

int thread_index() { return block().scheduler.thread(); }
int block_index(int axis) { return block().index.at(axis); }
int block_count(int axis) { return block().grid.blocks.at(axis); }

void sync_block() { sync_on("sync_block", 0, 0); }

void sync_warp() {
  meet("sync_warp", nullptr, [](const LaneArguments&) {});
}

void sync_named(int id, int threads) {
  if (id < 1 || id > 15) fault("sync_named: the id is {}, but must be 1 to 15", id);
  if (threads <= 0 || threads % kLanes != 0) fault("sync_named: {} threads are not whole warps", threads);
  sync_on("sync_named", id, threads / kLanes);
}

u64 shuffle(u64 value, int from_lane) {
  struct Lane {
    u64 value;
    int from;
    u64 result;
  } own{value, from_lane & (kLanes - 1), 0};
  meet("shuffle", &own, [](const LaneArguments& lanes) {
    require_whole_warp("shuffle");
    for (void* arguments : lanes) {
      auto* lane = static_cast<Lane*>(arguments);
      lane->result = static_cast<Lane*>(lanes[lane->from])->value;
    }
  });
  return own.result;
}

void release_next_grid() { block().global.note_release_of_next_grid(); }

// The previous grid ends only when this block can do nothing more without it.
void wait_for_previous_grid() {
  block().scheduler.wait_until(
      block().grid_waiters, [] { return block().global.has_waited(); }, [] { return "the previous grid"; });
}

void set_registers(int registers, bool grow) {
  const char* instruction = grow ? "grow_registers" : "shrink_registers";
  require_hopper(instruction);
  if (registers < 24 || registers > 256 || registers % 8 != 0) {
    fault("{}: {} is not a multiple of 8 from 24 to 256", instruction, registers);
  }
  if (thread_index() / kGroupThreads >= block().grid.threads / kGroupThreads) {
    fault("{} needs a whole warpgroup", instruction);
  }
  const int change = registers - block().warp().registers;
  if (grow ? change < 0 : change > 0) fault("{} from {} to {}", instruction, block().warp().registers, registers);
  meet(instruction, nullptr, [](const LaneArguments&) { require_whole_warp("a change of registers"); });
  if (thread_index() % kLanes == 0) {
    block().scheduler.wait_until(
        block().register_waiters, [&] { return block().free_registers >= change; },
        [&] {
          return fmt::format("{} more registers; the block's pool has {} a lane", change, block().free_registers);
        });
    block().free_registers -= change;
    block().warp().registers = registers;
    block().scheduler.wake(block().register_waiters);
  }
  meet(instruction, nullptr, [](const LaneArguments&) {});
}

}  // namespace haloconv::emulator
