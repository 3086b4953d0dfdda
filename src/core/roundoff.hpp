#pragma once

#include <array>

#include "core/dtype.hpp"

namespace haloconv::core {

// The largest relative error of rounding to nearest. That of tf32 applies to the operands of products.
constexpr double roundoff(DType type) {
  return std::array{0x1p-11, 0x1p-8, 0x1p-11, 0x1p-24, 0x1p-53, 0x1p-4}[static_cast<int>(type)];
}

}  // namespace haloconv::core
