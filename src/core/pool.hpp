#pragma once

#include <string>

#include "core/problem.hpp"

namespace haloconv::core {

// The maximum or the average over each window of a dense tensor, or the gradient of that, as PyTorch defines them.
// A maximum comes with its index in its channel's image: the first of equals, or the last NaN.
struct Pool {
  bool is_max = false, gradient = false;
  DType dtype = DType::f32;
  bool channels_last = false;
  Index n = 1, c = 1;
  Axes input{1, 1, 1}, window{1, 1, 1}, stride{1, 1, 1}, pad{};
  bool rounds_up = false;       // A last window may reach past the padding, if it starts before that.
  bool counts_padding = false;  // In what an average divides by.

  Axes output() const;
  View view(Tensor tensor) const;  // x or y. The indices lie as y does.
};

// After it, offsets fit an int. Every tensor is aligned to 16 bytes.
void validate(const Pool& pool);
std::string to_text(const Pool& pool);

}  // namespace haloconv::core
