#include "platform/repeated_block.hpp"

#include "platform/windows/win32.hpp"

namespace haloconv::platform {
namespace {

// Null if another thread took some of the addresses after they were found free.
std::shared_ptr<std::byte> try_to_map(HANDLE block, std::size_t block_bytes, std::size_t repeats) {
  auto* start = static_cast<std::byte*>(VirtualAlloc(nullptr, block_bytes * repeats, MEM_RESERVE, PAGE_NOACCESS));
  if (start == nullptr) return nullptr;
  VirtualFree(start, 0, MEM_RELEASE);
  std::size_t views = 0;
  while (views < repeats &&
         MapViewOfFileEx(block, FILE_MAP_WRITE, 0, 0, block_bytes, start + views * block_bytes) != nullptr) {
    ++views;
  }
  const std::shared_ptr<std::byte> whole(start, [=](std::byte* at) {
    for (std::size_t view = 0; view < views; ++view) UnmapViewOfFile(at + view * block_bytes);
  });
  return views == repeats ? whole : nullptr;
}

}  // namespace

std::size_t mapping_granularity() {
  SYSTEM_INFO system{};
  GetSystemInfo(&system);
  return system.dwAllocationGranularity;
}

std::shared_ptr<std::byte> map_repeatedly(std::size_t block_bytes, std::size_t repeats) {
  constexpr int kTries = 16;
  HANDLE block = CreateFileMappingW(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE,
                                    static_cast<DWORD>(block_bytes >> 32), static_cast<DWORD>(block_bytes), nullptr);
  if (block == nullptr) return nullptr;
  std::shared_ptr<std::byte> whole;
  for (int tries = 0; tries < kTries && !whole; ++tries) whole = try_to_map(block, block_bytes, repeats);
  CloseHandle(block);
  return whole;
}

}  // namespace haloconv::platform
