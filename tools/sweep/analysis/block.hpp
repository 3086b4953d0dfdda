#pragma once

#include <string>
#include <vector>

#include "sweep/analysis/layout.hpp"

namespace haloconv::sweep {

// Why the kernel cannot be right with this block, whatever its sizes are. Empty if nothing speaks against it.
std::string objection_to(const Program& program, const Dim& block);
std::string objection_in(const Trace& trace);

struct BlockChoice {
  Dim block = kOne;
  std::string doubt;
};

// For a kernel with no known launch: the likeliest block that nothing in its code contradicts.
BlockChoice choose_block(const Program& program, const Layout& layout, const std::vector<Supply>& supplies);

}  // namespace haloconv::sweep
