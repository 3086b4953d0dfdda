#include "digit.hpp"

#include <algorithm>
#include <cmath>

namespace mnist {
namespace {

void turn_shades_into_ink(Picture& picture) {
  std::vector<float> border;
  for (int y = 0; y < picture.height; ++y) {
    const int step = y == 0 || y == picture.height - 1 ? 1 : std::max(1, picture.width - 1);
    for (int x = 0; x < picture.width; x += step) border.push_back(picture.pixels[y * picture.width + x]);
  }
  const auto median = border.begin() + std::ssize(border) / 2;
  std::ranges::nth_element(border, median);
  const auto [darkest, lightest] = std::ranges::minmax(picture.pixels);
  const float paper = *median, ink = paper - darkest > lightest - paper ? darkest : lightest;
  for (float& pixel : picture.pixels) pixel = ink == paper ? 0 : std::max(0.0F, (pixel - paper) / (ink - paper));
}

struct Frame {
  double left = 0, top = 0, cell = 1;  // A cell is one pixel of the digit.
};

Frame frame_ink(const Picture& picture) {
  constexpr float kFaint = 0.25F;
  constexpr double kInkSide = 20;
  double mass = 0, x_moment = 0, y_moment = 0;
  int left = picture.width, right = 0, top = picture.height, bottom = 0;
  for (int y = 0; y < picture.height; ++y) {
    for (int x = 0; x < picture.width; ++x) {
      const float ink = picture.pixels[y * picture.width + x];
      if (ink < kFaint) continue;
      mass += ink, x_moment += ink * (x + 0.5), y_moment += ink * (y + 0.5);
      left = std::min(left, x), right = std::max(right, x + 1);
      top = std::min(top, y), bottom = std::max(bottom, y + 1);
    }
  }
  if (mass == 0) return {};
  const double cell = std::max(right - left, bottom - top) / kInkSide;
  return {x_moment / mass - cell * kSide / 2, y_moment / mass - cell * kSide / 2, cell};
}

float mean_of_square(const Picture& picture, double left, double top, double side) {
  const auto overlap = [&](int pixel, double start) {
    return std::min<double>(pixel + 1, start + side) - std::max<double>(pixel, start);
  };
  double sum = 0;
  for (int y = std::max(0, static_cast<int>(top)); y < std::min<double>(picture.height, top + side); ++y) {
    for (int x = std::max(0, static_cast<int>(left)); x < std::min<double>(picture.width, left + side); ++x) {
      sum += picture.pixels[y * picture.width + x] * overlap(x, left) * overlap(y, top);
    }
  }
  return static_cast<float>(sum / (side * side));
}

}  // namespace

Digit to_digit(Picture picture) {
  turn_shades_into_ink(picture);
  const Frame frame = picture.width == kSide && picture.height == kSide ? Frame{} : frame_ink(picture);
  Digit digit{};
  for (int y = 0; y < kSide; ++y) {
    for (int x = 0; x < kSide; ++x) {
      digit[y * kSide + x] =
          mean_of_square(picture, frame.left + x * frame.cell, frame.top + y * frame.cell, frame.cell);
    }
  }
  return digit;
}

}  // namespace mnist
