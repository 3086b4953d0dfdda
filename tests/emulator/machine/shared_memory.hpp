#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "instructions.h"

namespace haloconv::emulator {

// Where TMA and wgmma keep the 16 bytes that would be at `address` without a swizzle of `span` bytes.
constexpr u32 swizzled(u32 address, u32 span) { return span == 0 ? address : address ^ (address >> 3 & (span - 16)); }

// A block's shared memory, with a record of which asynchronous operations have a claim on each part.
class SharedMemory {
 public:
  static constexpr u32 kBase = 1024;  // As on a card, which keeps the first kilobyte.
  static constexpr u32 kChunk = 16;   // What wgmma and TMA move at once.

  enum class Owner : std::uint8_t { none, copy_async, copy_engine, barrier };
  enum class Reader { wgmma, store_box };

  // All bytes become 0xff, which is NaN in every type.
  void reset(u32 bytes, int threads);

  const std::byte* read(u32 address, u32 bytes) const;
  std::byte* write(u32 address, u32 bytes, int thread);
  void fence_async_proxy(int thread) { ++fences_[thread]; }

  // Between these, any other access is a fault. `thread` is the one whose fence the new contents need, if any.
  void claim(u32 address, u32 bytes, Owner owner);
  std::byte* release(u32 address, u32 bytes, int thread = kNoThread);

  // Between these, a write to the chunk is a fault.
  const std::byte* begin_reading(u32 chunk, Reader reader);
  void end_reading(u32 chunk, Reader reader) { --chunks_[(chunk - kBase) / kChunk].readers[static_cast<int>(reader)]; }

 private:
  static constexpr int kNoThread = -1;
  static constexpr u32 kWord = 4, kHalf = 2;

  struct Write {
    std::uint16_t thread = 0;
    std::uint16_t fences = 0;  // The thread's count at the time.
  };
  struct Chunk {
    std::uint16_t readers[2] = {};
    std::uint8_t unfenced = 0;  // A bit for each half word that an ordinary write may have left unfenced.
    Owner owners[kChunk / kWord] = {};
  };

  u32 offset_of(const char* access, u32 address, u32 bytes) const;
  void check_unowned(const char* access, u32 offset, u32 bytes) const;
  void check_unread(const char* access, u32 offset) const;
  void note_write(u32 offset, u32 bytes, int thread);
  void check_fenced(const char* access, u32 offset);

  std::vector<std::byte> bytes_;
  std::vector<Chunk> chunks_;
  std::vector<Write> writes_;
  std::vector<std::uint16_t> fences_;
};

}  // namespace haloconv::emulator
