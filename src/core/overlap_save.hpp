#pragma once

#include <bit>
#include <string>
#include <vector>

#include "core/convolution.hpp"
#include "fft/params.h"

// What the FFT families of the CPU and the GPU have in common.
namespace haloconv::core {

// Empty if a transform may serve.
inline std::string reason_against_fft(const Convolution& c) {
  if (c.pass == Pass::bias_gradient) return "it does not serve the bias gradient";
  if (c.math != Math::fast) return "it needs math=fast";
  if (c.dtype == DType::f64) return "it would lose digits of f64";
  if (product(c.filter()) < kernels::fft::kLeastTerms) return "the filter has under 64 taps";
  return c.stride != Axes{1, 1, 1} || c.dilation != Axes{1, 1, 1} ? "the layer has a stride or a dilation" : "";
}

// A tile's possible sides along one axis: from the least that holds the filter to the least that holds the whole axis.
inline std::vector<Index> tile_sides(Index taps, Index outputs, Index least) {
  std::vector<Index> sides{static_cast<Index>(std::bit_ceil<std::uint64_t>(std::max(taps, least)))};
  while (taps > 1 && sides.back() < outputs + taps - 1) sides.push_back(2 * sides.back());
  return sides;
}

}  // namespace haloconv::core
