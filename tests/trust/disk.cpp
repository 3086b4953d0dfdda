#include "trust/disk.hpp"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "trust/items.hpp"

namespace haloconv::trust {
namespace {

namespace fs = std::filesystem;

std::atomic<Mishap> coming{Mishap::none};

}  // namespace

// The linker sends this program's own calls of write here, and with them the library's.
extern "C" ssize_t __real_write(int file, const void* bytes, std::size_t count);
extern "C" ssize_t __wrap_write(int file, const void* bytes, std::size_t count) {
  const off_t position = coming == Mishap::none ? -1 : lseek(file, 0, SEEK_CUR);
  if (position < 0) return __real_write(file, bytes, count);
  if (position == 0) return __real_write(file, bytes, count / 2);
  if (coming == Mishap::killed) raise(SIGKILL);
  errno = ENOSPC;
  return -1;
}

void interrupt_writes(Mishap mishap) { coming = mishap; }

ScratchCache::ScratchCache() : folder_(fs::temp_directory_path() / "haloconv-trust-XXXXXX") {
  require(mkdtemp(folder_.data()) != nullptr, "cannot create {}", folder_);
  setenv("HALOCONV_CACHE_DIR", folder_.c_str(), 1);
}

ScratchCache::~ScratchCache() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::vector<std::size_t> ScratchCache::file_sizes() const {
  std::vector<std::size_t> sizes;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_)) {
    if (entry.is_regular_file()) sizes.push_back(entry.file_size());
  }
  return sizes;
}

}  // namespace haloconv::trust
