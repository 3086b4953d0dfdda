#pragma once

#include <string>

#include "core/convolution.hpp"
#include "cuda/families/dense/tensor.hpp"

// The host's side of the fusions that loaders and epilogues do.
namespace haloconv::cuda::dense {

// Why the loaders cannot assemble the input; empty if they can.
std::string fusion_rejection(const core::Convolution& convolution);

kernels::AssemblyParams assembly_params(const Tensor& tensor);

// A thread's instructions for one value.
int activation_instructions(int kind);

}  // namespace haloconv::cuda::dense
