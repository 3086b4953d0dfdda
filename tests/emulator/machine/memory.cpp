#include <cstring>

#include "emulator/machine/block.hpp"

namespace haloconv::emulator {

using Path = GlobalMemory::Path;

const void* read_global(const void* from, int bytes, bool as_input) {
  block().global.check_read(from, bytes, bytes, as_input ? Path::non_coherent : Path::coherent);
  return from;
}

void* write_global(void* to, int bytes) {
  block().global.check_write(to, bytes, bytes);
  return to;
}

u32 shared_base() { return SharedMemory::kBase; }
const void* read_shared(u32 from, int bytes) { return block().shared.read(from, bytes); }
void* write_shared(u32 to, int bytes) { return block().shared.write(to, bytes, block().scheduler.thread()); }

void copy_async(u32 to, const void* from, int bytes, bool wanted) {
  require_arch(80, "copy_async");
  if (wanted) block().global.check_read(from, bytes, bytes, Path::coherent);
  block().shared.claim(to, bytes, SharedMemory::Owner::copy_async);
  block().thread().copies.add({to, static_cast<u32>(bytes), wanted ? from : nullptr});
}

void commit_copies() {
  require_arch(80, "commit_copies");
  block().thread().copies.commit();
}

void wait_for_copies(int pending) {
  require_arch(80, "wait_for_copies");
  block().thread().copies.retire(pending, [](const AsyncCopy& copy) {
    std::byte* to = block().shared.release(copy.to, copy.bytes, thread_index());
    if (copy.from != nullptr) {
      std::memcpy(to, copy.from, copy.bytes);
    } else {
      std::memset(to, 0, copy.bytes);
    }
  });
}

}  // namespace haloconv::emulator
