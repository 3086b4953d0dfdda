#pragma once

#include "core/device.hpp"
#include "core/dtype.hpp"
#include "cpu/vector/kernels.hpp"

namespace haloconv::cpu {

// The kernels that sum, and that copy, tensors of a type.
const vector::Arithmetic& arithmetic_of(core::VectorSet set, core::DType type);
const vector::Copier& copier_of(core::VectorSet set, core::DType type);

}  // namespace haloconv::cpu
