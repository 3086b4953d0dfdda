#pragma once

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cstring>
#include <string_view>

#include "cuda/recipe.hpp"

namespace haloconv::cuda {

// Adds shape() to a Spec. A shape is nothing but ints, so a flat list initialises it.
template <class Shape>
Kernel with_shape(Kernel kernel, std::string_view type, const Shape& shape) {
  std::array<int, sizeof(Shape) / sizeof(int)> numbers{};
  std::memcpy(numbers.data(), &shape, sizeof shape);
  std::array<char, numbers.size() * sizeof "-2147483648"> text;
  char* end = text.data();
  for (const int number : numbers) {
    end = std::to_chars(end, text.data() + text.size(), number).ptr;
    *end++ = ',';
  }
  const std::string_view list(text.data(), end);
  kernel.spec += fmt::format("  HALOCONV_DEVICE static constexpr {} shape() {{ return {{{}}}; }}\n", type, list);
  return kernel;
}

}  // namespace haloconv::cuda
