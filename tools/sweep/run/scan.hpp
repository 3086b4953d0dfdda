#pragma once

#include "sweep/source/tree.hpp"

namespace haloconv::sweep {

// The size at which one answer is wanted for a kernel.
inline constexpr std::int64_t kTypicalSide = 1016;

struct Scan {
  Value kernels;  // One object for each, with what was worked out about it.
  Value spec;     // The same guesses, as a spec file.
};

// Compiles, but needs no GPU.
Scan scan_tree(const TreeOptions& tree, const WorkerOptions& workers);

// It changes with a kernel's code and its spec.
std::uint64_t number_of(const Kernel& kernel);
std::string id_of(const Kernel& kernel);

}  // namespace haloconv::sweep
