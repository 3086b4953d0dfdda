#pragma once

#include <string>

#include "core/convolution.hpp"
#include "cuda/families/halo/feed.hpp"

// The host's side of the fusions that loaders and epilogues do.
namespace haloconv::cuda::halo {

// Why the loaders cannot assemble the input; empty if they can.
std::string fusion_rejection(const core::Convolution& convolution);

// Whether every such patch lies in one stored tensor.
bool can_assemble(const Tensor& tensor, const kernels::Patch& patch);

kernels::AssemblyParams assembly_params(const Tensor& tensor);

// A thread's instructions for one value.
int activation_instructions(int kind);

}  // namespace haloconv::cuda::halo
