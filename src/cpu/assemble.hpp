#pragma once

#include "core/assembly.hpp"
#include "core/convolution.hpp"
#include "core/device.hpp"

namespace haloconv::cpu {

void assemble(const core::Assembly& assembly, const core::Cpu& cpu, const void* x, const core::FusedBuffers& fused,
              void* assembled);

// The adjoint of assembling: each element of the output and of x2_gradient becomes the sum of its copies in
// `assembled`, plus beta times itself.
void fold(const core::Assembly& assembly, const core::Cpu& cpu, const void* assembled, const core::Buffers& buffers);

}  // namespace haloconv::cpu
