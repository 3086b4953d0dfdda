#include "platform/repeated_block.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace haloconv::platform {

std::size_t mapping_granularity() { return sysconf(_SC_PAGESIZE); }

std::shared_ptr<std::byte> map_repeatedly(std::size_t block_bytes, std::size_t repeats) {
  constexpr int kOpen = PROT_READ | PROT_WRITE;
  const std::size_t bytes = block_bytes * repeats;
  void* start =
      mmap(nullptr, bytes, repeats > 1 ? PROT_NONE : kOpen, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  std::shared_ptr<std::byte> whole(static_cast<std::byte*>(start), [bytes](std::byte* at) { munmap(at, bytes); });
  if (repeats == 1) return whole;

  const int block = memfd_create("haloconv-pattern", MFD_CLOEXEC);
  if (block < 0) return nullptr;
  bool mapped = ftruncate(block, static_cast<off_t>(block_bytes)) == 0;
  for (std::size_t offset = 0; mapped && offset < bytes; offset += block_bytes) {
    mapped = mmap(whole.get() + offset, block_bytes, kOpen, MAP_SHARED | MAP_FIXED, block, 0) != MAP_FAILED;
  }
  close(block);
  return mapped ? whole : nullptr;
}

}  // namespace haloconv::platform
