#pragma once

#include <string>

#include "sweep/base/scalar.hpp"

namespace haloconv::sweep {

// The elements of a .npy file in C's order, converted to `scalar`. Any other file is taken byte for byte.
std::string read_array(const std::string& path, Scalar scalar);

}  // namespace haloconv::sweep
