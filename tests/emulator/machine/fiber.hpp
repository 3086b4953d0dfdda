#pragma once

#include <cstddef>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace haloconv::emulator {

// Where a suspended flow of control goes on.
class Context {
 public:
  // The next switch to this context calls `start`, which must not return, on the given stack.
  void prepare(std::byte* stack, std::size_t bytes, void (*start)());
  // Suspends the caller into this context.
  void switch_to(Context& next);

 private:
#ifdef __x86_64__
  void* stack_pointer_ = nullptr;
#else
  ucontext_t context_{};
#endif
};

// A thread's stack, above a guard page. Two more areas of the same size follow it, so that every word of the
// stack, which is where a kernel's registers live, has two shadow words at fixed distances.
class Stack {
 public:
  static constexpr std::size_t kBytes = std::size_t{256} << 10;
  static constexpr std::size_t kShadowDistance = kBytes + 1024;  // Not a multiple of the cache's way size.

  Stack();
  ~Stack();
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  std::byte* begin() const { return begin_; }
  bool contains(const void* address) const { return address >= begin_ && address < begin_ + kBytes; }

 private:
  std::byte* begin_;
};

}  // namespace haloconv::emulator
