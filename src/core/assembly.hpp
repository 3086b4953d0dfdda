#pragma once

#include <vector>

#include "core/problem.hpp"
#include "fusion/axis.h"

namespace haloconv::core {

// What x, or x2, gives to an assembled tensor.
struct Part {
  View view;
  bool is_x2 = false;
  Index first_channel = 0;
  std::array<kernels::fusion::Axis, 3> axes{};
  Scaling scaling = Scaling::none;
  Activation activation;
};

// How a tensor derives from x and x2: through every input fusion but the padding with zeros.
struct Assembly {
  DType dtype = DType::f32;
  int align = 16;  // Of the parts.
  std::vector<Part> parts;
  View assembled;
  // Where `assembled` starts in the whole tensor, of which a slab makes only a box.
  std::array<Index, 5> origin{};

  // Of a tensor whose samples follow one another.
  Index bytes() const { return assembled.sizes[0] * assembled.strides[0] * size_of(dtype); }
};

// The assembled tensor has no strides yet.
Assembly assembly_of_input(const Problem& problem);
// A plain copy, with the same strides.
Assembly copy_of(const View& view, DType dtype, int align);

// Whether neighbouring channels are closer in memory than neighbouring pixels.
bool is_channels_last(const View& view);

}  // namespace haloconv::core
