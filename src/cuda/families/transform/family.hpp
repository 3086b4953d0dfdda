#pragma once

#include "cuda/family.hpp"

// In fast math, a dense family may run on f16 terms that further passes make of its operands. That gives tf32 the rate
// of the 16-bit cores, and all passes a deeper Winograd than fits in a main loop. The knobs are `terms` and `along`.
namespace haloconv::cuda::transform {

core::Candidates candidates(const Family& inner, const core::Convolution& convolution, const core::Gpu& gpu);
core::Candidates adapt(const Family& inner, const core::Convolution& convolution, const core::Gpu& gpu,
                       const core::Config& config);
Recipe recipe(const Family& inner, const core::Convolution& convolution, const core::Gpu& gpu,
              const core::Config& config);

// The family with those candidates too.
template <const Family& kInner>
constexpr Family extended() {
  return around<kInner, candidates, adapt, recipe>();
}

}  // namespace haloconv::cuda::transform
