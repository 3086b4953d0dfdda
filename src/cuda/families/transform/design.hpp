#pragma once

#include <optional>
#include <vector>

#include "core/device.hpp"
#include "cuda/families/transform/passes.hpp"

namespace haloconv::cuda::transform {

struct Knobs {
  int terms;
  int axis;  // Depth or height. With one term it is 0.

  bool operator==(const Knobs&) const = default;
};

// A tensor, or a slab of it, and its terms.
struct Side {
  Lines lines;
  Terms terms;
  core::Index bytes;  // Of all terms.
};

// The tensors have the roles of core::Buffers. Winograd's terms are the groups of the inner convolution.
struct Part {
  Side image, other, result;
  core::Convolution inner;
  core::Index first_sample = 0;
};

struct Design {
  Algorithm algorithm;
  // Each operand is scaled along the axis that it shares with the result, so the scales factor out of the sums.
  Scaled image_scales, other_scales;
  // Otherwise the inner convolution writes the result itself.
  bool combines;
  Part whole;
  std::vector<Part> slabs;  // The first is the largest.
  double work_over_first = 1;
};

// The most workspace that this convolution may take.
core::Index room_for(const core::Convolution& convolution, const core::Gpu& gpu);

// Those that may be tried.
std::vector<Knobs> knobs_for(const core::Convolution& convolution, const core::Gpu& gpu);
// Nothing if no cut fits the room.
std::optional<Design> design_of(const core::Convolution& convolution, const core::Gpu& gpu, const Knobs& knobs);

}  // namespace haloconv::cuda::transform
