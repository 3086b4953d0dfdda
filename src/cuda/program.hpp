#pragma once

#include <cstddef>
#include <memory>

#include "core/convolution.hpp"
#include "cuda/recipe.hpp"

namespace haloconv::cuda {

// A recipe, loaded on a GPU. Immutable and thread-safe. It may be made while a stream is being captured.
class Program {
 public:
  // Compiles what the cache lacks and loads every kernel. Kernels are shared between programs and stay loaded.
  Program(int ordinal, const Recipe& recipe);
  ~Program();
  Program(Program&&) noexcept;
  Program& operator=(Program&&) noexcept;

  // These only queue work, in the stream's context: they never allocate, compile or wait. But the first call in another
  // context than the one that made the program loads the kernels there.
  void pack_filter(const void* filter, void* packed, void* stream) const;
  void run(const core::Buffers& buffers, void* stream) const;
  void launch_all(const kernels::Operands& operands, void* stream) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

bool is_capturing(void* stream);

// Waits for the stream, and for nothing else.
void copy_to_host(int ordinal, void* to, const void* from, std::size_t bytes, void* stream);

}  // namespace haloconv::cuda
