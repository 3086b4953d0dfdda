#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace mnist {

struct BadInput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw BadInput(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace mnist
