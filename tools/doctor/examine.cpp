#include <algorithm>
#include <cstdlib>

#include "cuda/cache.hpp"
#include "cuda/driver.hpp"
#include "cuda/gpu.hpp"
#include "cuda/unavailable.hpp"
#include "doctor/report.hpp"
#include "plan/plan.hpp"
#include "platform/system.hpp"

namespace haloconv::doctor {
namespace {

template <class Action>
std::optional<Trouble> trouble_with(Action action) {
  try {
    action();
    return std::nullopt;
  } catch (const cuda::Unavailable& lack) {
    return Trouble{lack.cause(), lack.remedy()};
  } catch (const core::Error& error) {
    return Trouble{error.what(), "see whether nvidia-smi shows the GPU as full, busy or faulty"};
  }
}

GpuReport examine_gpu(int ordinal, bool test) {
  GpuReport report{.ordinal = ordinal, .gpu = cuda::gpu_at(ordinal)};
  report.trouble = trouble_with([&] {
    cuda::require_usable(ordinal);
    if (test) cuda::synchronize(ordinal);  // A context may still be refused.
  });
  report.usable = !report.trouble;
  if (!report.usable) return report;
  report.trouble = trouble_with([&] { report.nvrtc = cuda::nvrtc(cuda::target_of(ordinal)); });
  report.tensor_core_types = tensor_core_types(report.gpu);
  if (test) report.trials = self_test(ordinal);
  return report;
}

void examine_cache(Report& report) {
  const cuda::KernelCache cache;
  report.cache_folder = cuda::cache_folder();
  report.cached_kernels = cache.count();
  if (const std::string reason = cache.why_unwritable(); !reason.empty()) {
    report.cache_trouble = {
        fmt::format("the cache cannot be written ({}), so each process compiles anew the kernels that it lacks",
                    reason),
        "set HALOCONV_CACHE_DIR to a folder that you can write to, or fill this one with `haloconv precompile`"};
  }
}

}  // namespace

Report examine(int device) {
  const auto is_asked_for = [&](int candidate) { return device == plan::kAutoDevice || device == candidate; };
  Report report{.cpu = core::this_cpu(), .default_device = plan::kCpuDevice};
  report.visible_devices = platform::environment("CUDA_VISIBLE_DEVICES");
  report.driver_trouble = trouble_with([&] { report.driver_version = cuda::driver().version; });
  report.nvrtc_trouble = trouble_with([&] { report.nvrtc = cuda::nvrtc({.driver_version = report.driver_version}); });
  for (int ordinal = 0; !report.driver_trouble && ordinal < std::ssize(cuda::gpus()); ++ordinal) {
    report.gpus.push_back(examine_gpu(ordinal, is_asked_for(ordinal)));
    if (report.default_device == plan::kCpuDevice && cuda::why_unusable(ordinal).empty())
      report.default_device = ordinal;
  }
  if (is_asked_for(plan::kCpuDevice)) report.cpu_trials = self_test(plan::kCpuDevice);
  examine_cache(report);
  return report;
}

int count(const Report& report, Trial::Outcome outcome) {
  auto total = std::ranges::count(report.cpu_trials, outcome, &Trial::outcome);
  for (const GpuReport& gpu : report.gpus) total += std::ranges::count(gpu.trials, outcome, &Trial::outcome);
  return static_cast<int>(total);
}

}  // namespace haloconv::doctor
