#pragma once

#include <optional>

#include "core/convolution.hpp"

namespace haloconv::cudnn {

bool is_installed();

// cuDNN's time in microseconds on the same tensors, by cuda::time_on_gpu, for the fastest of the engines that its
// heuristics offer. It adds no bias. Nothing if cuDNN 9 is not installed, or has no engine for the problem.
// The output is overwritten.
std::optional<double> time_cudnn(const core::Problem& problem, int ordinal, const core::Arguments& arguments);

}  // namespace haloconv::cudnn
