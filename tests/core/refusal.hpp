#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "core/error.hpp"

namespace haloconv::testing {

using ::testing::HasSubstr;

// The message with which `action` refuses its input, or "accepted".
inline std::string refusal_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const core::Error& error) {
    EXPECT_EQ(error.failure(), core::Failure::invalid_argument) << error.what();
    return error.what();
  }
  return "accepted";
}

}  // namespace haloconv::testing
