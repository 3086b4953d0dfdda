#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace haloconv::trust {

// An empty kernel cache in a temporary folder, which this process and its children use from now on.
class ScratchCache {
 public:
  ScratchCache();
  ~ScratchCache();
  ScratchCache(const ScratchCache&) = delete;
  ScratchCache& operator=(const ScratchCache&) = delete;

  const std::string& folder() const { return folder_; }
  // Of every file in it, whole or not.
  std::vector<std::size_t> file_sizes() const;

 private:
  std::string folder_;
};

enum class Mishap { none, killed, disk_full };

// From now on, this befalls each write of the library to a file once half of it is on the disk.
void interrupt_writes(Mishap mishap);

}  // namespace haloconv::trust
