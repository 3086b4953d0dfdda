#pragma once

#include "copy/params.h"
#include "core/copy.hpp"
#include "cuda/recipe.hpp"

// What the launches of kernels/copy share.
namespace haloconv::cuda::copy_launches {

inline constexpr core::Index kVectorBytes = 16;

// Refuses the copy if the value is too large.
int checked_int(const core::Copy& copy, core::Index value);
kernels::copy::Axis axis_of(const core::CopyAxis& axis);
Kernel kernel_of(const core::Copy& copy, std::string_view file, std::string_view name);

// For a copy that sums.
Launch blend(const core::Copy& copy);

}  // namespace haloconv::cuda::copy_launches
