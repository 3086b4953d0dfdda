#include <chrono>

#include "checking/check.hpp"
#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "cpu/timing.hpp"
#include "cuda/gpu.hpp"
#include "cudnn_peer/peer.hpp"
#include "doctor/report.hpp"

namespace haloconv::doctor {
namespace {

// One layer of each kind first, since a slow machine will not reach the end.
constexpr std::array kLayers{
    "n=2 c=32 k=32 input=32x64x64 filter=3 pad=1 dtype=f16",
    "n=16 c=96 k=96 groups=96 input=56x56 filter=7 pad=3 dtype=f16",
    "n=16 c=256 k=256 input=28x28 filter=3 pad=1 dtype=f16",
    "n=16 c=3 k=64 input=224x224 filter=7 stride=2 pad=3 dtype=f16",
    "n=8 c=64 k=64 input=64x64 filter=3 pad=1 dtype=tf32",
    "n=8 c=64 k=64 input=8192 filter=7 dilation=3 pad=9 dtype=f32",
    "n=2 c=30 k=60 input=32x64x64 filter=3 stride=2 pad=1 dtype=bf16",
    "n=2 c=64 k=32 input=16x32x32 filter=2 stride=2 transposed=1 dtype=f16",
    "n=16 c=256 k=256 groups=32 input=28x28 filter=3 pad=1 dtype=f16",
    "n=16 c=256 k=64 input=56x56 filter=1 dtype=bf16",
    "n=4 c=1 k=8 input=512x512 filter=5 pad=2 dtype=f32",
    "n=1 c=128 k=128 input=8x64x64 filter=3 pad=1 dtype=bf16",
};
constexpr core::Index kSamples = 256;

void measure(Timing& row, const core::Problem& problem, int device) {
  checking::require_fit(problem, 0, device);
  const plan::Plan plan(problem, {.device = device, .vetted = false});
  row.config = to_text(plan.choice().config);
  row.failure = checking::check(plan, {.values = checking::Values::exact, .samples = kSamples}).failure;
  row.outcome = row.failure.empty() ? Trial::Outcome::passed : Trial::Outcome::failed;
  const checking::Workload workload(problem, device, plan.choice().workspace_bytes, checking::Values::real, 1);
  core::Arguments arguments = workload.on_device();
  const auto run_on = [&](void* stream) {
    arguments.stream = stream;
    plan.run(arguments);
  };
  if (device == plan::kCpuDevice) {
    row.microseconds = cpu::time_on_cpu([&] { run_on(nullptr); });
  } else {
    row.microseconds = cuda::time_on_gpu(device, run_on);
    row.cudnn_microseconds = cudnn::time_cudnn(problem, device, arguments);
  }
}

}  // namespace

std::vector<Timing> benchmark(int device, double seconds) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  std::vector<Timing> rows;
  for (const char* layer : kLayers) {
    for (const char* layout : {"first", "last"}) {
      for (const core::Problem& problem : core::parse_layer(fmt::format("{} layout={}", layer, layout), "fdw").passes) {
        if (Clock::now() >= deadline) return rows;
        Timing& row = rows.emplace_back(Timing{.problem = to_text(problem)});
        try {
          measure(row, problem, device);
        } catch (const core::Error& error) {
          row.failure = error.what();
          row.outcome = outcome_of(error);
          if (error.failure() == core::Failure::device) return rows;
        }
      }
    }
  }
  return rows;
}

}  // namespace haloconv::doctor
