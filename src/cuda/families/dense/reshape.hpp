#pragma once

#include <string>

#include "core/convolution.hpp"

namespace haloconv::cuda::dense {

// Why no family of halo tiles can serve the problem on any card; empty if they may.
std::string common_rejection(const core::Convolution& convolution);
std::string view_rejection(const core::View& view, core::DType type);

// The same sums over the same memory, with axes merged or moved so that they fill tiles better.
core::Convolution reshaped(core::Convolution convolution);

}  // namespace haloconv::cuda::dense
