#include "emulator/machine/fiber.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace haloconv::emulator {
namespace {

constexpr std::size_t kGuardBytes = std::size_t{64} << 10;
constexpr std::size_t kMappedBytes = kGuardBytes + 3 * Stack::kShadowDistance;

}  // namespace

#ifdef __x86_64__

// swapcontext makes a system call for the signal mask, which would take most of the emulator's time.
extern "C" void haloconv_switch_stack(void** save, void* resume);
asm(R"(
  .pushsection .text
  .p2align 4
  .globl haloconv_switch_stack
  .hidden haloconv_switch_stack
  .type haloconv_switch_stack, @function
haloconv_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

void Context::prepare(std::byte* stack, std::size_t bytes, void (*start)()) {
  // Six saved registers, the address to return to, and a null caller that ends unwinding.
  void** frame = reinterpret_cast<void**>(stack + bytes) - 8;
  std::fill_n(frame, 8, nullptr);
  frame[6] = reinterpret_cast<void*>(start);
  stack_pointer_ = frame;
}

void Context::switch_to(Context& next) { haloconv_switch_stack(&stack_pointer_, next.stack_pointer_); }

#else

void Context::prepare(std::byte* stack, std::size_t bytes, void (*start)()) {
  getcontext(&context_);
  context_.uc_stack.ss_sp = stack;
  context_.uc_stack.ss_size = bytes;
  context_.uc_link = nullptr;
  makecontext(&context_, start, 0);
}

void Context::switch_to(Context& next) { swapcontext(&context_, &next.context_); }

#endif

Stack::Stack() {
  void* mapping =
      mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mprotect(mapping, kGuardBytes, PROT_NONE);
  begin_ = static_cast<std::byte*>(mapping) + kGuardBytes;
}

Stack::~Stack() { munmap(begin_ - kGuardBytes, kMappedBytes); }

}  // namespace haloconv::emulator
