#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace haloconv::emulator {

// Something that a kernel or its recipe must not do.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The innermost lines of kernel source that the calling thread is in. Empty outside a kernel or without addr2line.
std::string kernel_call_stack();

[[noreturn]] void throw_fault(fmt::string_view message, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fault(fmt::format_string<Args...> message, Args&&... args) {
  throw_fault(message, fmt::make_format_args(args...));
}

}  // namespace haloconv::emulator
