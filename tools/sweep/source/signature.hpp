#pragma once

#include "sweep/source/clang.hpp"
#include "sweep/source/kernel.hpp"

namespace haloconv::sweep {

// Fills in a kernel's holders and inputs: the parameters of `function`, and the device's variables under `root`.
void read_signature(const clang::Cursor& function, const clang::Cursor& root, Kernel& kernel);

}  // namespace haloconv::sweep
