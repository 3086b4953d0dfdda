#pragma once

#include <string_view>

namespace haloconv::cuda {

// Whether a CUBIN has the fault that ptx::load_box warns of, which would give wrong results in silence: on sm_90, a
// 64-bit load into an odd uniform register.
bool is_miscompiled(std::string_view cubin, int arch);

}  // namespace haloconv::cuda
