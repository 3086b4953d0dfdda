#include "sweep/run/prepare.hpp"

#include <algorithm>

#include "sweep/base/expression.hpp"

namespace haloconv::sweep {

Prepared prepare(const Kernel& kernel, const std::vector<std::int64_t>& sides, const std::vector<Dim>& blocks,
                 const DeviceFacts& device, const WorkerOptions& workers, Compiler& compiler) {
  if (kernel.status != kOk) return {kernel.status};
  Compilation compilation{kernel.source, kernel.options, {kernel.expression}, device.arch, device.driver_version};
  compilation.options.emplace_back("--generate-line-info");
  // The toolkit's headers take longer than most kernels, and a tree's kernels share them.
  if (kernel.source.starts_with('#')) compilation.header_folder = compiler.header_folder();
  for (const Holder& holder : kernel.holders) {
    if (!holder.symbol.empty()) compilation.names.push_back('&' + holder.symbol);
  }
  Binary binary = compiler.compile(workers, compilation);
  if (!binary.error.empty()) return {"does not compile: " + binary.error};
  Prepared prepared{kOk};
  try {
    const Program program(kernel, binary.ptx, binary.symbols);
    const Value& own_side = kernel.spec["side"];
    for (const std::int64_t side : own_side.is_null() ? sides : std::vector{own_side.integer()}) {
      prepared.workloads.push_back(plan_workload(program, side, blocks));
    }
  } catch (const BadExpression& error) {
    core::refuse("the spec of {}: {}", kernel.name, error.what());
  } catch (const core::Error& error) {
    return {error.what()};
  }
  if (std::ranges::count(prepared.workloads, "", &Workload::doubt) == 0) {
    prepared.status = "doubtful: " + prepared.workloads[0].doubt;
  }
  binary.ptx.clear();
  prepared.binary = std::make_shared<const Binary>(std::move(binary));
  return prepared;
}

}  // namespace haloconv::sweep
