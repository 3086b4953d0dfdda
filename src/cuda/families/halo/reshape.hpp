#pragma once

#include <string>

#include "core/convolution.hpp"
#include "core/device.hpp"

namespace haloconv::cuda::halo {

// Why neither halo family can serve the problem; empty if they may.
std::string common_rejection(const core::Convolution& convolution, const core::Gpu& gpu);
std::string view_rejection(const core::View& view, core::DType type);

// The same sums over the same memory, with axes merged or moved so that they fill tiles better.
core::Convolution reshaped(core::Convolution convolution);

}  // namespace haloconv::cuda::halo
