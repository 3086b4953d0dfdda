#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/problem.hpp"

namespace haloconv::core {

// How a position of the result finds its source, along the axes that have a map.
enum class Mapping { none, constant, replicate, reflect, nearest, linear };

// With o a position of the padded or resampled axis, its source is
//   constant, replicate, reflect   o - pad, and outside the axis what the mapping's name says
//   nearest                        (o * step + offset) / divisor, rounded down
//   linear                         around max(scale * (o + 1/2) - 1/2, 0) if centred, and else around scale * o
struct AxisMap {
  Index pad = 0;
  Index step = 1, offset = 0, divisor = 1;
  double scale = 1;
  bool centred = false;
};

struct CopyAxis {
  Index x_size = 1, y_size = 1;  // Equal unless there is a map.
  Index x_stride = 0, x2_stride = 0, y_stride = 0;
  std::optional<AxisMap> map;
};

enum class Combine { none, multiply, divide };

// y = x through any strides: converted, or padded, or resampled, or combined with a second tensor that may repeat.
// Arithmetic is in f32 (f64 if x is), and is rounded once.
struct Copy {
  DType x_type = DType::f32, y_type = DType::f32;  // x2 has the type of x.
  int align = 16;                                  // Bytes, of every tensor.
  std::vector<CopyAxis> axes;
  Mapping mapping = Mapping::none;
  bool gradient = false;  // x is the gradient of the mapping's result, and y that of its source.
  Combine combine = Combine::none;
  double fill = 0;  // Of constant padding.

  // Whether an element of y may have several sources.
  bool sums() const { return gradient || mapping == Mapping::linear; }
  Index elements() const;
  View view(Tensor tensor) const;  // x, x2 or y.
};

inline constexpr std::size_t kMostCopyAxes = 5;

// The same copy with as few axes as its strides allow, y's fastest first, and at least one.
Copy simplified(Copy copy);

// Refuses an invalid copy, and one that has not been simplified to kMostCopyAxes. After it, positions fit an int.
void validate(const Copy& copy);

std::string_view name(Mapping mapping);
std::string_view name(Combine combine);
std::string to_text(const Copy& copy);

}  // namespace haloconv::core
