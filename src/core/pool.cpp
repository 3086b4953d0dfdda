#include "core/pool.hpp"

#include "core/error.hpp"
#include "core/text.hpp"

namespace haloconv::core {
namespace {

// Kernels unroll a window.
constexpr Index kLargestWindow = 4;
constexpr double kMostElements = 0x1p31 - 0x1p16;

}  // namespace

Axes Pool::output() const {
  Axes sizes{};
  for (int axis = 0; axis < 3; ++axis) {
    const Index room = input[axis] + 2 * pad[axis] - window[axis];
    sizes[axis] = (rounds_up ? ceil_div(room, stride[axis]) : room / stride[axis]) + 1;
    if ((sizes[axis] - 1) * stride[axis] >= input[axis] + pad[axis]) --sizes[axis];
  }
  return sizes;
}

View Pool::view(Tensor tensor) const {
  const auto [depth, height, width] = tensor == Tensor::x ? input : output();
  const Index pixels = depth * height * width, pitch = channels_last ? c : 1;
  return {{n, c, depth, height, width},
          {c * pixels, channels_last ? 1 : pixels, height * width * pitch, width * pitch, pitch}};
}

void validate(const Pool& pool) {
  double elements = static_cast<double>(pool.n) * static_cast<double>(pool.c);
  bool is_valid = pool.n > 0 && pool.c > 0;
  for (int axis = 0; axis < 3; ++axis) {
    const Index window = pool.window[axis], stride = pool.stride[axis], pad = pool.pad[axis];
    is_valid = is_valid && window >= 1 && window <= std::min(kLargestWindow, pool.input[axis]) && stride >= 1 &&
               stride <= window && pad >= 0 && pad <= window / 2;
    elements *= static_cast<double>(pool.input[axis]) + (pad > 0 ? 1 : 0);
  }
  if (is_valid && elements < kMostElements) return;
  refuse("{}: it must have under 2^31 elements, and windows of at most {} that fit and leave no gaps", to_text(pool),
         kLargestWindow);
}

std::string to_text(const Pool& pool) {
  return fmt::format("{} pool x={}x{}x{} window={} stride={} pad={} dtype={} layout={}",
                     pool.is_max ? "max" : "average", pool.n, pool.c, join_sizes(pool.input), join_sizes(pool.window),
                     join_sizes(pool.stride), join_sizes(pool.pad), name(pool.dtype),
                     pool.channels_last ? "last" : "first");
}

}  // namespace haloconv::core
