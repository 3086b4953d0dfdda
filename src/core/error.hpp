#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace haloconv::core {

enum class Failure { invalid_argument = 1, unavailable, out_of_memory, device, internal };

class Error : public std::runtime_error {
 public:
  Error(Failure failure, const std::string& message) : std::runtime_error(message), failure_(failure) {}
  Failure failure() const { return failure_; }

 private:
  Failure failure_;
};

template <class... Args>
[[noreturn]] void fail(Failure failure, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(failure, fmt::format(message, std::forward<Args>(args)...));
}

// The message names the argument, its value and the rule.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  fail(Failure::invalid_argument, message, std::forward<Args>(args)...);
}

}  // namespace haloconv::core
