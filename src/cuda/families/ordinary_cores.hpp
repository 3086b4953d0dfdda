#pragma once

#include <array>
#include <string>

#include "cuda/families/reduction.hpp"
#include "cuda/family.hpp"
#include "general/params.h"

// What the families that compute on the ordinary cores have in common.
namespace haloconv::cuda {

// A kernel whose Spec has the element type T. The ordinary cores take tf32 as f32.
Kernel kernel_on(core::DType type, std::string header, std::string name);

AxisOrder memory_order(const core::View& view);
// The same sizes with no gaps, as partial sums lie.
core::View dense_copy(core::View view, const AxisOrder& order);
kernels::general::Numbering numbering_of(const core::View& view, const AxisOrder& order);

// Divides a block of `threads` into teams of the largest power of two that is at most `size`.
kernels::Teams teams_of(int threads, core::Index size, bool interleaved);

// The output of the bias gradient, as a filter of one channel and one tap.
core::View bias_view(const core::Convolution& convolution);

}  // namespace haloconv::cuda
