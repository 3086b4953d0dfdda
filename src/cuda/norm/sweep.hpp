#pragma once

#include "core/device.hpp"
#include "core/norm.hpp"
#include "cuda/recipe.hpp"
#include "norm/params.h"

namespace haloconv::cuda::norm {

// One pass over a norm's tensors, divided among blocks.
struct Sweep {
  Launch launch;  // Its kernel has the Spec of kernels/norm/walk.cuh, and neither a name nor parameters yet.
  kernels::norm::Walk walk{};
  core::Index samples = 0;
  core::Index pixels = 0, chunk_pixels = 0;
  bool leaves_sums = false;  // Whether a sweep over pixels also leaves the partial sums of the parameters' gradients.

  core::Index partials() const { return samples * walk.channels * walk.splits.value; }
};

// A thread keeps its channels. A sweep that reduces has fewer blocks, since each leaves partial sums.
Sweep channel_sweep(const core::Norm& norm, const core::Gpu& gpu, bool reduces);

// A team keeps all channels of its pixels. The Spec is that of kernels/norm/pixel.cuh.
Sweep pixel_sweep(const core::Norm& norm, const core::Gpu& gpu);

}  // namespace haloconv::cuda::norm
