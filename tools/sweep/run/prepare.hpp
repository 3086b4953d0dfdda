#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sweep/analysis/workload.hpp"
#include "sweep/run/session.hpp"

namespace haloconv::sweep {

// A kernel with its binary and a workload for each size, or the reason why it has none.
struct Prepared {
  std::string status;  // If every workload is in doubt, this is the first doubt.
  std::vector<Workload> workloads;
  std::shared_ptr<const Binary> binary;
};

// A captured launch, or a spec with a side of its own, gives one workload whatever `sides` are.
Prepared prepare(const Kernel& kernel, const std::vector<std::int64_t>& sides, const std::vector<Dim>& blocks,
                 const DeviceFacts& device, const WorkerOptions& workers, Compiler& compiler);

}  // namespace haloconv::sweep
