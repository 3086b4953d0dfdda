#pragma once

#include <string>
#include <string_view>

#include "core/operation.hpp"

// A norm or a copy in full, as its kind and then key=value words, of which zeros are left out. Only this release need
// read it back.
namespace haloconv::core {

std::string operation_line(const Operation& operation);

// Also of a convolution's line, which starts with no kind. Refuses an invalid operation.
Operation parse_operation_line(std::string_view line);

}  // namespace haloconv::core
