#include "tuning/trial.hpp"

#include <algorithm>

#include "core/route.hpp"
#include "cpu/timing.hpp"

namespace haloconv::tuning {
namespace {

using core::Index;

constexpr std::uint64_t kSeed = 1;
// Enough to flush the largest L2 cache, with less memory and fewer replays than a benchmark takes.
constexpr Index kFlushBytes = 192 << 20;
constexpr std::size_t kReplays = 9;
constexpr Index kMomentsCompared = 2;
// Copying this much from a GPU takes about as long as starting another copy.
constexpr Index kBytesWorthOneCopy = 64 << 10;

Index sample_count(const core::Problem& problem) {
  constexpr double kProducts = 1 << 23, kLeast = 48, kMost = 160;
  return static_cast<Index>(std::clamp(
      kProducts / checking::cost_of_fusions(problem) / checking::terms_per_output(plain_convolution(problem)), kLeast,
      kMost));
}

}  // namespace

Trial::Trial(const core::Problem& problem, int device, Index workspace_bytes)
    : workload_(problem, device, workspace_bytes, checking::Values::real, kSeed),
      expectations_(expectations_of(problem, workload_, checking::Values::real, sample_count(problem), kSeed)) {
  if (device != plan::kCpuDevice) timer_.emplace(device, kFlushBytes, kReplays);
}

std::vector<double> Trial::sampled(const checking::Expectation& expectation) const {
  const core::DType dtype = expectation.output().dtype;
  const std::vector<checking::Sample>& samples = expectation.samples();
  const Index size = core::size_of(dtype);
  std::vector<double> values, window(kBytesWorthOneCopy / sizeof(double));
  for (auto first = samples.begin(); first != samples.end();) {
    const Index start = first->offset;
    const auto end =
        std::ranges::lower_bound(samples, start + kBytesWorthOneCopy / size, {}, &checking::Sample::offset);
    workload_.output(expectation.output().role)
        .download(window.data(), (std::prev(end)->offset - start + 1) * size, start * size);
    for (; first != end; ++first) values.push_back(core::load_element(dtype, window.data(), first->offset - start));
  }
  return values;
}

std::string Trial::fault_of(const plan::Plan& plan) {
  workload_.erase_results();
  plan.run(workload_.on_device());
  std::string fault = workload_.overwritten_guard();
  for (const checking::Expectation& expectation : expectations_) {
    if (fault.empty()) fault = expectation.compare(sampled(expectation), plan.choice().tensor_cores).failure;
  }
  return fault.empty() ? checking::fault_of_moments(plan.problem(), workload_, kMomentsCompared, kSeed) : fault;
}

double Trial::microseconds(const plan::Plan& plan) const {
  core::Arguments arguments = workload_.on_device();
  if (!timer_) return cpu::time_on_cpu([&] { plan.run(arguments); });
  return timer_->time([&](void* stream) {
    arguments.stream = stream;
    plan.run(arguments);
  });
}

}  // namespace haloconv::tuning
