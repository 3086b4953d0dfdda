#include "emulator/machine/shared_memory.hpp"

#include <algorithm>

#include "emulator/machine/fault.hpp"

namespace haloconv::emulator {
namespace {

// The bits of Chunk::unfenced that an aligned access covers.
std::uint8_t halves(u32 offset, u32 bytes) { return ((1U << bytes / 2) - 1) << offset % SharedMemory::kChunk / 2; }

}  // namespace

void SharedMemory::reset(u32 bytes, int threads) {
  bytes_.assign(bytes, std::byte{0xff});
  chunks_.assign((bytes + kChunk - 1) / kChunk, {});
  writes_.resize(chunks_.size() * kChunk / kHalf);
  fences_.assign(threads, 0);
}

inline u32 SharedMemory::offset_of(const char* access, u32 address, u32 bytes) const {
  const u32 offset = address - kBase;
  if (std::size_t{offset} + bytes > bytes_.size()) {
    fault("shared {} out of bounds: {} bytes at offset {}, and the launch has {}", access, bytes,
          static_cast<int>(offset), bytes_.size());
  }
  if ((offset & (bytes - 1)) != 0) fault("misaligned shared {}: {} bytes at offset {}", access, bytes, offset);
  return offset;
}

inline void SharedMemory::check_unowned(const char* access, u32 offset, u32 bytes) const {
  const Owner* owners = chunks_[offset / kChunk].owners;
  for (u32 word = offset % kChunk / kWord; word * kWord < offset % kChunk + bytes; ++word) {
    if (owners[word] == Owner::none) continue;
    fault("{} at shared offset {}, {}", access, offset,
          owners[word] == Owner::barrier      ? "which holds a barrier"
          : owners[word] == Owner::copy_async ? "before the wait for the copy_async that writes it"
                                              : "before the wait for the TMA load that writes it");
  }
}

inline void SharedMemory::check_unread(const char* access, u32 offset) const {
  const auto& readers = chunks_[offset / kChunk].readers;
  if (readers[static_cast<int>(Reader::wgmma)] != 0) {
    fault("{} at shared offset {} overwrites an operand of a wgmma that not all four warps have waited for", access,
          offset);
  }
  if (readers[static_cast<int>(Reader::store_box)] != 0) {
    fault("{} at shared offset {} overwrites the source of a TMA store before wait_for_stores", access, offset);
  }
}

inline void SharedMemory::note_write(u32 offset, u32 bytes, int thread) {
  chunks_[offset / kChunk].unfenced |= halves(offset, bytes);
  std::fill_n(&writes_[offset / kHalf], bytes / kHalf, Write{static_cast<std::uint16_t>(thread), fences_[thread]});
}

void SharedMemory::check_fenced(const char* access, u32 offset) {
  std::uint8_t& unfenced = chunks_[offset / kChunk].unfenced;
  for (u32 half = 0; half < kChunk / kHalf; ++half) {
    const Write& write = writes_[offset / kHalf + half];
    if ((unfenced >> half & 1) != 0 && fences_[write.thread] == write.fences) {
      fault("{} at shared offset {}, which thread {} wrote with no fence_async_proxy since", access, offset,
            write.thread);
    }
  }
  unfenced = 0;
}

const std::byte* SharedMemory::read(u32 address, u32 bytes) const {
  const u32 offset = offset_of("read", address, bytes);
  check_unowned("read", offset, bytes);
  return &bytes_[offset];
}

std::byte* SharedMemory::write(u32 address, u32 bytes, int thread) {
  const u32 offset = offset_of("write", address, bytes);
  check_unowned("write", offset, bytes);
  check_unread("write", offset);
  note_write(offset, bytes, thread);
  return &bytes_[offset];
}

void SharedMemory::claim(u32 address, u32 bytes, Owner owner) {
  const char* access = owner == Owner::barrier      ? "init_barrier"
                       : owner == Owner::copy_async ? "copy_async"
                                                    : "TMA load";
  const u32 offset = offset_of(access, address, bytes);
  check_unowned(access, offset, bytes);
  check_unread(access, offset);
  Chunk& chunk = chunks_[offset / kChunk];
  // An unfenced write could land after TMA's.
  if (owner == Owner::copy_engine && chunk.unfenced != 0) check_fenced(access, offset);
  std::fill_n(&chunk.owners[offset % kChunk / kWord], bytes / kWord, owner);
}

std::byte* SharedMemory::release(u32 address, u32 bytes, int thread) {
  const u32 offset = address - kBase;
  std::fill_n(&chunks_[offset / kChunk].owners[offset % kChunk / kWord], bytes / kWord, Owner::none);
  if (thread != kNoThread) note_write(offset, bytes, thread);
  return &bytes_[offset];
}

const std::byte* SharedMemory::begin_reading(u32 chunk, Reader reader) {
  const char* access = reader == Reader::wgmma ? "read by wgmma" : "read by a TMA store";
  const u32 offset = offset_of(access, chunk, kChunk);
  check_unowned(access, offset, kChunk);
  if (chunks_[offset / kChunk].unfenced != 0) check_fenced(access, offset);
  ++chunks_[offset / kChunk].readers[static_cast<int>(reader)];
  return &bytes_[offset];
}

}  // namespace haloconv::emulator
