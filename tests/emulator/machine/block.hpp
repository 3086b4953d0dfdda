#pragma once

#include <array>
#include <deque>
#include <map>
#include <vector>

#include "emulator/machine/fault.hpp"
#include "emulator/machine/global_memory.hpp"
#include "emulator/machine/scheduler.hpp"
#include "emulator/machine/shared_memory.hpp"
#include "emulator/machine/tensor_map.hpp"
#include "instructions.h"

// The state of the block that is running. Each file beside this one gives a group of instructions their meaning.
namespace haloconv::emulator {

inline constexpr int kGroupThreads = 128;

// A thread's asynchronous operations of one kind, in commit groups.
template <class Operation>
class CommitGroups {
 public:
  void add(Operation operation) { operations_.push_back({committed_, std::move(operation)}); }
  void commit() { ++committed_; }
  bool empty() const { return operations_.empty(); }

  // Passes the operations of all but the latest `pending` groups to `finish`, oldest first.
  template <class Finish>
  void retire(int pending, Finish finish) {
    auto end = operations_.begin();
    for (; end != operations_.end() && end->first < committed_ - pending; ++end) finish(end->second);
    operations_.erase(operations_.begin(), end);
  }

 private:
  std::vector<std::pair<int, Operation>> operations_;
  int committed_ = 0;
};

struct AsyncCopy {
  u32 to, bytes;
  const void* from;  // Null for zeros.
};

struct Accumulation {
  float* registers;
  int count;
  u32 serial;  // Counts the warpgroup's products from 1.
};

struct Thread {
  CommitGroups<AsyncCopy> copies;
  CommitGroups<std::vector<Piece>> stores;
  CommitGroups<Accumulation> accumulations;
  std::vector<Accumulation> finished_accumulations;
  u32 products_issued = 0;
  bool wgmma_fenced = false;
};

// Each lane's arguments to an instruction that a warp executes together; null for a lane that has exited.
using LaneArguments = std::array<void*, kLanes>;

struct Warp {
  u32 live = 0, arrived = 0, meetings = 0;
  const char* instruction = nullptr;
  void (*execute)(const LaneArguments&) = nullptr;
  LaneArguments arguments{};
  ThreadSet waiters;
  int registers = 0;
  u32 products_finished = 0;
};

struct BlockBarrier {
  int expected = 0, arrived = 0;  // In warps.
  u32 generation = 0;
  ThreadSet waiters;
};

struct MemoryBarrier {
  int arrivals = 0, pending = 0, phase = 0;
  int bytes = 0;  // Expected and not yet come.
  std::deque<std::vector<Piece>> loads;
  ThreadSet waiters;
};

// One wgmma of a warpgroup. The first thread to issue it multiplies the operands for all.
struct Product {
  WgmmaShape shape;
  u64 a, b;
  std::vector<u32> chunks;
  std::vector<float> values;  // Dropped once every thread has taken its share.
  int issued = 0, finished_warps = 0;
};

struct Warpgroup {
  std::deque<Product> products;
  u32 retired = 0;  // How many came before products.front().
  ThreadSet waiters;
};

struct Grid {
  kernels::Operands operands{};
  int arch = 0, threads = 0;
  std::array<int, 3> blocks{};
  std::vector<TiledMap> maps;
};

struct Block {
  const Grid& grid;
  Scheduler& scheduler;
  GlobalMemory& global;
  SharedMemory& shared;
  std::array<int, 3> index{};

  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  std::array<BlockBarrier, 16> barriers;
  std::map<u32, MemoryBarrier> memory_barriers;
  int free_registers = 0;  // Summed over one lane of each warp.
  ThreadSet register_waiters, grid_waiters;

  Thread& thread() { return threads[scheduler.thread()]; }
  Warp& warp() { return warps[scheduler.thread() / kLanes]; }
  Warpgroup& warpgroup() { return warpgroups[scheduler.thread() / kGroupThreads]; }
};

inline thread_local Block* running_block = nullptr;
inline Block& block() { return *running_block; }

inline void require_arch(int least, const char* instruction) {
  if (block().grid.arch < least) fault("{} needs sm_{}, and the card is sm_{}", instruction, least, block().grid.arch);
}
inline void require_hopper(const char* instruction) {
  if (block().grid.arch != 90) fault("{} needs sm_90a, and the card is sm_{}", instruction, block().grid.arch);
}

// Waits for the warp's live lanes to reach the same instruction; the last of them calls `execute`.
void meet(const char* instruction, void* arguments, void (*execute)(const LaneArguments&));
// Faults if a lane is missing.
void require_whole_warp(const char* instruction);

// At a thread's exit: lets go those who waited only for it.
void leave_barriers();
// Finishes one TMA load that a thread is waiting for, if there is one.
bool finish_an_awaited_load();
// At a block's end.
void check_no_load_is_left();

}  // namespace haloconv::emulator
