#pragma once

#include <cstdint>

#include "core/pool.hpp"

namespace haloconv::cpu {

// Pooling by its definition, as the reference for the GPU's kernels. A gradient reads y's gradient and the indices.
void pool(const core::Pool& pool, const void* from, void* to, std::int64_t* indices);

}  // namespace haloconv::cpu
