#include "sweep/run/scan.hpp"

#include <fmt/core.h>

#include <map>

#include "sweep/base/hash.hpp"
#include "sweep/base/parallel.hpp"
#include "sweep/base/progress.hpp"
#include "sweep/run/prepare.hpp"

namespace haloconv::sweep {
namespace {

Value describe(const Kernel& kernel, const Prepared& prepared) {
  Value entry;
  entry.set("name", kernel.name).set("file", kernel.file).set("line", kernel.line).set("status", prepared.status);
  if (prepared.workloads.empty()) return entry;
  const Workload& workload = prepared.workloads[0];
  const Candidate& launch = workload.candidates[0];
  entry.set("id", id_of(kernel)).set("instance", kernel.expression).set("inputs", workload.inputs);
  entry.set("block", text_of(launch.block)).set("grid", text_of(launch.grid)).set("shared_bytes", launch.shared_bytes);
  entry.set("users_block", kernel.users_block ? Value(text_of(*kernel.users_block)) : Value());
  Value findings = Value::list({workload.findings.begin(), workload.findings.end()});
  for (const std::string& note : kernel.notes) findings.push(note);
  return entry.set("findings", findings).set("features", workload.features);
}

}  // namespace

std::uint64_t number_of(const Kernel& kernel) {
  const std::string place = fmt::format("{}:{}:{}", kernel.file, kernel.line, kernel.name);
  return scramble(kernel.status == kOk ? kernel.fingerprint : hash_of(place));
}

// The first release's ids have no letter in front.
std::string id_of(const Kernel& kernel) { return fmt::format("k{:016x}", number_of(kernel)); }

Scan scan_tree(const TreeOptions& tree, const WorkerOptions& workers) {
  const std::vector<Kernel> kernels = find_kernels(tree, workers);
  std::vector<Value> entries(kernels.size()), specs(kernels.size());
  std::vector<Compiler> compilers(workers.jobs);
  Progress progress("kernels", kernels.size());
  for_each_in_parallel(kernels.size(), workers.jobs, [&](std::size_t index, int lane) {
    const Prepared prepared =
        prepare(kernels[index], {kTypicalSide}, default_blocks(), {"", tree.arch}, workers, compilers[lane]);
    entries[index] = describe(kernels[index], prepared);
    specs[index] = prepared.workloads.empty() ? kernels[index].spec : prepared.workloads[0].spec;
    progress.advance();
  });
  // A spec cannot tell overloads apart.
  std::map<std::string, int> uses;
  for (const Kernel& kernel : kernels) ++uses[kernel.file + ':' + kernel.name];
  Value by_key = Value::object();
  for (std::size_t at = 0; at < kernels.size(); ++at) {
    const std::string key = kernels[at].file + ':' + kernels[at].name;
    if (uses[key] == 1 && !specs[at].is_null()) by_key.set(key, std::move(specs[at]));
  }
  return {Value::list(std::move(entries)), Value().set("version", 1).set("kernels", by_key)};
}

}  // namespace haloconv::sweep
