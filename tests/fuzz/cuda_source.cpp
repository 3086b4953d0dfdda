#include "fuzz.hpp"
#include "sweep/analysis/workload.hpp"

void haloconv::fuzz::try_input(std::string_view input) {
  for (const sweep::Kernel& kernel : sweep::extract_kernels({"a.cu", std::string(input)}, {})) {
    if (kernel.status != sweep::kOk) continue;
    const sweep::Workload workload = plan_workload(kernel, parse_program(kernel), 16, {{64, 1, 1}, {8, 8, 1}});
    // The worker trusts all of this.
    for (const sweep::Buffer& buffer : workload.buffers) {
      require(buffer.bytes > buffer.lead_bytes && buffer.lead_bytes >= 0 && size_of(buffer.scalar) > 0);
    }
    for (const sweep::Bytes& argument : workload.arguments) {
      for (const auto& [offset, buffer] : argument.pointers) {
        require(buffer < workload.buffers.size() && offset + sizeof(void*) <= argument.data.size());
      }
    }
    for (const sweep::Candidate& candidate : workload.candidates) {
      require(sweep::is_legal_block(candidate.block));
      require(sweep::is_legal_grid(candidate.grid) || !candidate.objection.empty());
    }
  }
}
