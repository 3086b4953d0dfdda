#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace mnist {

inline constexpr int kSide = 28, kPixels = kSide * kSide, kClasses = 10;

// Row by row; 0 is paper and 1 is ink.
using Digit = std::array<float, kPixels>;

// Row by row; 0 is black and 1 is white.
struct Picture {
  int width = 0, height = 0;
  std::vector<float> pixels;
};

// Takes the shade of the border as the paper's. A picture that is not 28x28 is framed as MNIST's were: the ink is
// scaled to fit 20x20, with its centre of mass in the middle.
Digit to_digit(Picture picture);

}  // namespace mnist
