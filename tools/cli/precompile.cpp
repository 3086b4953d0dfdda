#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>

#include "cli/cases.hpp"
#include "cuda/cache.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "plan/reuse.hpp"
#include "tuning/shortlist.hpp"

namespace haloconv::cli {
namespace {

using core::Index;

std::vector<core::Gpu> targets_of(const PrecompileOptions& options) {
  std::vector<core::Gpu> gpus;
  gpus.reserve(options.archs.size());
  for (const std::string& arch : options.archs) gpus.push_back(core::typical_gpu(arch));
  if (options.device == "cpu") core::refuse("--device is 'cpu': only GPU kernels are compiled");
  if (!gpus.empty()) return gpus;
  const int device = device_of(options);
  if (device == plan::kCpuDevice) core::refuse("--arch is missing: with no usable GPU here, name one such as sm_90");
  return {cuda::gpu_at(device)};
}

// Returns how many the cache lacked.
Index compile_all(const std::vector<cuda::Kernel>& kernels, int arch) {
  const auto compiled = [before = cuda::compile_count()] { return static_cast<Index>(cuda::compile_count() - before); };
  auto work = std::async(std::launch::async, [&] { cuda::binaries_for(kernels, arch); });
  if (isatty(STDERR_FILENO) != 0) {
    while (work.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      fmt::print(stderr, "\rsm_{}: compiled {} of up to {} kernels", arch, compiled(), kernels.size());
    }
    fmt::print(stderr, "\r\x1b[K");
  }
  work.get();
  return compiled();
}

// The library goes on from memory when it cannot store a kernel. Here, storing is the point.
void require_writable_cache() {
  if (const std::string cause = cuda::KernelCache().why_unwritable(); !cause.empty()) {
    core::fail(core::Failure::unavailable,
               "the kernel cache cannot be written: {}. Set HALOCONV_CACHE_DIR to a writable folder", cause);
  }
}

}  // namespace

int run(const PrecompileOptions& options) {
  const std::vector<Case> cases = read_cases(options);
  const std::vector<core::Gpu> gpus = targets_of(options);
  require_writable_cache();
  JsonList json(options.json);
  ExitStatus status = kDone;
  for (const core::Gpu& gpu : gpus) {
    std::vector<core::Problem> planned;
    const auto plan = [&](const Case& each) {
      plan::choose(each.problem, gpu, each.constraints, plan::Verdicts::needed);
      if (each.constraints.config.empty()) planned.push_back(each.problem);
    };
    status = worse(status, for_each_case(cases, json, plan));
    std::vector<cuda::Kernel> kernels = kernels_of(cases, gpu, options.top);
    for (const cuda::Kernel& kernel : tuning::kernels_of(plan::choices_in_reserve(planned, gpu))) {
      if (std::ranges::count(kernels, kernel) == 0) kernels.push_back(kernel);
    }
    const Index compiled = compile_all(kernels, gpu.arch);
    require_writable_cache();  // The disk may have filled.
    json.add({{"arch", fmt::format("sm_{}", gpu.arch)},
              {"kernels", std::ssize(kernels)},
              {"compiled", compiled},
              {"cache", cuda::cache_folder()}});
    if (options.json) continue;
    fmt::print("sm_{}: {} compiled, {} already in {}\n", gpu.arch, compiled, std::ssize(kernels) - compiled,
               cuda::cache_folder());
  }
  return status;
}

}  // namespace haloconv::cli
