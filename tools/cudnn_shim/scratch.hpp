#pragma once

#include <cstddef>

namespace haloconv::cudnn {

// Memory for the work that one call queues. A program sizes its workspace for cuDNN's algorithm, not for ours: so
// this is that workspace if it is large enough, and otherwise comes from a pool in the order of the stream.
class Scratch {
 public:
  static constexpr std::size_t kAlignment = 256;

  // A context of the device must be current. Throws PassOn if there is no memory.
  Scratch(std::size_t bytes, void* workspace, std::size_t workspace_bytes, int device, void* stream);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  void* data_ = nullptr;
  void* stream_;
  bool pooled_ = false;
};

}  // namespace haloconv::cudnn
