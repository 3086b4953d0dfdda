#include <algorithm>
#include <cstring>

#include "emulator/machine/block.hpp"

namespace haloconv::emulator {
namespace {

constexpr u32 kChunk = SharedMemory::kChunk;
constexpr int kCountLimit = 1 << 20;  // Of a barrier's arrivals and of its bytes.

MemoryBarrier& barrier_at(u32 address) {
  const auto found = block().memory_barriers.find(address);
  if (found == block().memory_barriers.end()) {
    fault("no barrier has been initialised at shared offset {}", static_cast<int>(address - SharedMemory::kBase));
  }
  return found->second;
}

std::string describe(u32 address, const MemoryBarrier& barrier) {
  return fmt::format("the barrier at shared offset {} (phase {} lacks {} of {} arrivals and {} bytes)",
                     address - SharedMemory::kBase, barrier.phase, barrier.pending, barrier.arrivals, barrier.bytes);
}

bool end_phase_if_complete(MemoryBarrier& barrier) {
  if (barrier.pending != 0 || barrier.bytes != 0) return false;
  ++barrier.phase;
  barrier.pending = barrier.arrivals;
  return true;
}

const TiledMap& map_at(const kernels::TensorMap& map) {
  const Grid& grid = block().grid;
  for (std::size_t i = 0; i < grid.maps.size(); ++i) {
    if (&map == &grid.operands.maps[i]) return grid.maps[i];
  }
  fault("the tensor map is not one of the launch's {}; a copy of one does not work", grid.maps.size());
}

void begin_load(std::vector<Piece> pieces, u32 barrier) {
  require_arch(90, "TMA");
  for (const Piece& piece : pieces) {
    if (piece.bytes > 0) block().global.check_read(piece.global, piece.bytes, kChunk, GlobalMemory::Path::tma);
    block().shared.claim(piece.shared, kChunk, SharedMemory::Owner::copy_engine);
  }
  barrier_at(barrier).loads.push_back(std::move(pieces));
}

// Unlike round_to_tf32, TMA breaks ties to even, and every NaN stays one.
u32 as_loaded_tf32(u32 bits) {
  return ((bits & 0x7fffffff) > 0x7f800000 ? ~0U >> 1 : bits + 0xfff + (bits >> 13 & 1)) & 0xffffe000;
}

void finish_load(MemoryBarrier& barrier) {
  for (const Piece& piece : barrier.loads.front()) {
    std::byte* to = block().shared.release(piece.shared, kChunk);
    std::memset(to, 0, kChunk);
    if (piece.bytes > 0) std::memcpy(to, piece.global, piece.bytes);
    for (u32 at = 0; piece.rounds_to_tf32 && at < piece.bytes; at += 4) {
      u32 bits = 0;
      std::memcpy(&bits, to + at, 4);
      bits = as_loaded_tf32(bits);
      std::memcpy(to + at, &bits, 4);
    }
    barrier.bytes -= kChunk;
  }
  barrier.loads.pop_front();
  if (end_phase_if_complete(barrier)) block().scheduler.wake(barrier.waiters);
}

}  // namespace

bool finish_an_awaited_load() {
  std::vector<MemoryBarrier*> awaited;
  for (auto& [address, barrier] : block().memory_barriers) {
    if (!barrier.waiters.empty() && !barrier.loads.empty() && barrier.pending == 0) awaited.push_back(&barrier);
  }
  if (awaited.empty()) return false;
  finish_load(*awaited[block().scheduler.random() % awaited.size()]);
  return true;
}

void check_no_load_is_left() {
  for (const auto& [address, barrier] : block().memory_barriers) {
    if (!barrier.loads.empty()) fault("the block exits with no wait for a TMA load on {}", describe(address, barrier));
  }
}

void init_barrier(u32 barrier, int arrivals) {
  require_arch(75, "init_barrier");
  if (arrivals < 1 || arrivals >= kCountLimit)
    fault("init_barrier: {} arrivals, but 1 to 2^20 - 1 are legal", arrivals);
  block().shared.claim(barrier, 8, SharedMemory::Owner::barrier);
  block().memory_barriers[barrier] = {.arrivals = arrivals, .pending = arrivals};
}

void arrive(u32 barrier, int expected_bytes) {
  MemoryBarrier& state = barrier_at(barrier);
  if (state.pending == 0)
    fault("one arrival too many on {}: nothing has waited for its loads", describe(barrier, state));
  state.bytes += expected_bytes;
  if (expected_bytes < 0 || state.bytes >= kCountLimit) fault("a barrier cannot expect {} bytes", state.bytes);
  --state.pending;
  // Those who wait go first, which exposes a stage that is handed over too soon.
  if (end_phase_if_complete(state)) block().scheduler.yield_to(state.waiters);
}

void arrive_after_copies(u32 barrier) {
  require_arch(80, "arrive_after_copies");
  std::vector<Piece> pieces;
  block().thread().copies.commit();
  block().thread().copies.retire(0, [&](const AsyncCopy& copy) {
    if (copy.bytes != kChunk) fault("arrive_after_copies: only copies of 16 bytes are emulated");
    pieces.push_back(
        {copy.to, copy.from != nullptr ? kChunk : 0, static_cast<std::byte*>(const_cast<void*>(copy.from))});
  });
  const int bytes = static_cast<int>(kChunk * pieces.size());
  if (bytes > 0) barrier_at(barrier).loads.push_back(std::move(pieces));
  arrive(barrier, bytes);
}

void wait(u32 barrier, int parity) {
  if (parity != 0 && parity != 1) fault("wait: the parity is {}, but must be 0 or 1", parity);
  MemoryBarrier& state = barrier_at(barrier);
  block().scheduler.wait_until(
      state.waiters, [&] { return state.phase % 2 != parity; }, [&] { return describe(barrier, state); });
}

void fence_async_proxy() {
  require_arch(90, "fence_async_proxy");
  block().shared.fence_async_proxy(thread_index());
}

void load_bytes(u32 to, const void* from, int bytes, u32 barrier) {
  if (bytes <= 0 || bytes % kChunk != 0) fault("load_bytes: {} is not a positive multiple of 16", bytes);
  std::vector<Piece> pieces;
  auto* global = static_cast<std::byte*>(const_cast<void*>(from));
  for (int at = 0; at < bytes; at += kChunk) pieces.push_back({to + at, kChunk, global + at});
  begin_load(std::move(pieces), barrier);
}

void load_box(u32 to, const kernels::TensorMap& map, const int* coordinates, u32 barrier) {
  begin_load(map_at(map).box(coordinates, to), barrier);
}

void load_pixels(u32 to, const kernels::TensorMap& map, int axes, const int* coordinates, const int* offsets,
                 u32 barrier) {
  begin_load(map_at(map).pixels(axes, coordinates, offsets, to), barrier);
}

void store_box(const kernels::TensorMap& map, const int* coordinates, u32 from) {
  const int least = *std::min_element(coordinates, coordinates + 5);
  if (least < 0) fault("store_box: a coordinate is {}, but must be 0 or above", least);
  std::vector<Piece> pieces = map_at(map).box(coordinates, from);
  // The source may not change until the wait, so the data can move now.
  for (const Piece& piece : pieces) {
    const std::byte* source = block().shared.begin_reading(piece.shared, SharedMemory::Reader::store_box);
    if (piece.bytes == 0) continue;
    // The card writes all 16 bytes even where the innermost axis ends within them.
    block().global.check_write(piece.global, kChunk, kChunk);
    std::memcpy(piece.global, source, kChunk);
  }
  block().thread().stores.add(std::move(pieces));
}

void commit_stores() {
  require_arch(90, "commit_stores");
  block().thread().stores.commit();
}

void wait_for_stores(int pending) {
  require_arch(90, "wait_for_stores");
  block().thread().stores.retire(pending, [](const std::vector<Piece>& pieces) {
    for (const Piece& piece : pieces) block().shared.end_reading(piece.shared, SharedMemory::Reader::store_box);
  });
}

}  // namespace haloconv::emulator
