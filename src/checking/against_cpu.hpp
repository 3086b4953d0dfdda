#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/operation.hpp"

namespace haloconv::checking {

struct Runner {
  core::Index workspace_bytes = 0;
  std::function<void(const core::Call&)> run;
};

// Runs an operation on a GPU and on the CPU, on the same seeded data, and says where any element differs by more than
// rounding explains, or that the GPU wrote elsewhere or faulted. Empty if all is well.
// It keeps to a stream of its own, so it disturbs no graph that is being captured.
std::string differences(const core::Signature& signature, int ordinal, const Runner& on_gpu, const Runner& on_cpu,
                        std::uint64_t seed);

}  // namespace haloconv::checking
