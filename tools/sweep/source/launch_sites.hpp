#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sweep/base/dim.hpp"
#include "sweep/source/declarations.hpp"

namespace haloconv::sweep {

// How the user's own code launches or instantiates a kernel, as far as constants tell.
struct Usage {
  std::optional<Dim> block;
  std::vector<std::string> template_arguments;  // Empty where one is not a constant or a known type.
};

Usage usage_of(const std::string& kernel, const std::vector<Declaration>& declarations);

}  // namespace haloconv::sweep
