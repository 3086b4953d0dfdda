#pragma once

#include "cuda/family.hpp"

// Where a packed filter would not fit the workspace, the output channels are done a slice at a time. Each slice packs
// its part of the filter into the same place. The knob is `filter_slices`, and the others are the first slice's.
namespace haloconv::cuda::filter_slices {

core::Candidates candidates(const Family& inner, const core::Convolution& convolution, const core::Gpu& gpu);
core::Candidates adapt(const Family& inner, const core::Convolution& convolution, const core::Gpu& gpu,
                       const core::Config& config);
Recipe recipe(const Family& inner, const core::Convolution& convolution, const core::Gpu& gpu,
              const core::Config& config);

// The family with those candidates, in place of its own that do not fit.
template <const Family& kInner>
constexpr Family extended() {
  return around<kInner, candidates, adapt, recipe>();
}

}  // namespace haloconv::cuda::filter_slices
