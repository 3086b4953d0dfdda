#pragma once

#include <array>

#include "cuda/families/direct/design.hpp"

namespace haloconv::cuda::direct {

// A design with a number of splits, and its estimated time.
struct Option {
  Tiling tiling;
  Index splits;
  double cycles;
  std::array<float, 20> terms;
};

// With the splits that suit it best, or with none if `whole`. Nothing if its scratch would be too large.
std::optional<Option> option_of(const Layer& layer, const core::Gpu& gpu, const Design& design, bool whole = false);

}  // namespace haloconv::cuda::direct
