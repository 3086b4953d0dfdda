#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <optional>

#include "core/problem.hpp"
#include "cuda/gpu.hpp"

namespace haloconv::checking {

// Bytes on the CPU or on a GPU, between two guard zones. They start with every bit set, which is NaN in every type.
class Memory {
 public:
  // With `align` under 16, the address is a multiple of it and of nothing larger.
  Memory(int device, core::Index bytes, int align = 16);

  void* data() const;
  core::Index size() const { return bytes_; }
  void upload(const void* from, core::Index bytes, core::Index offset = 0);
  void download(void* to, core::Index bytes, core::Index offset = 0) const;
  bool guards_are_intact() const;
  // Back to the state in which it started.
  void erase();

 private:
  struct Free {
    void operator()(std::byte* block) const { std::free(block); }
  };

  core::Index start_ = 0, bytes_, allocated_bytes_;
  std::unique_ptr<std::byte, Free> host_;
  std::optional<cuda::DeviceMemory> gpu_;
};

// What the pass writes. The bias gradient is k by 1 by 1 by 1 by 1.
core::View output_view(const core::Problem& problem);

// Refuses a problem whose tensors and workspace exceed all the memory that the device has.
void require_fit(const core::Problem& problem, core::Index workspace_bytes, int device);

}  // namespace haloconv::checking
