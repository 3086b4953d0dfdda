#include "plan/vetting.hpp"

#include <map>
#include <mutex>
#include <optional>

#include "checking/against_cpu.hpp"
#include "core/error.hpp"
#include "cuda/cache.hpp"
#include "cuda/compiler.hpp"
#include "cuda/digest.hpp"
#include "cuda/driver.hpp"
#include "cuda/per_process.hpp"
#include "plan/log.hpp"
#include "plan/miniature.hpp"
#include "plan/plan.hpp"

namespace haloconv::plan {
namespace {

// A verdict is empty if the kernel passed, and else says how it failed. It holds for one binary, card and driver.
class VerdictStore {
 public:
  std::optional<std::string> find(const cuda::Binary& binary, int ordinal) {
    const std::lock_guard lock(mutex_);
    std::optional<std::string>& verdict = known_[{&binary, ordinal}];
    if (!verdict) verdict = cuda::KernelCache().load_verdict(key_of(binary, ordinal));
    return verdict;
  }

  // Two threads or processes may check a kernel at once. A failure stands.
  void add(const cuda::Binary& binary, int ordinal, const std::string& verdict) {
    if (!find(binary, ordinal).value_or("").empty()) return;
    const std::lock_guard lock(mutex_);
    known_[{&binary, ordinal}] = verdict;
    cuda::KernelCache().store_verdict(key_of(binary, ordinal), verdict);
  }

 private:
  static std::string key_of(const cuda::Binary& binary, int ordinal) {
    return cuda::digest(fmt::format("{} {} ", cuda::gpu_at(ordinal).name, cuda::driver().version) + binary.cubin);
  }

  std::mutex mutex_;
  std::map<std::pair<const cuda::Binary*, int>, std::optional<std::string>> known_;
};

checking::Runner runner_of(const Plan& plan) {
  return {plan.choice().workspace_bytes, [&](const core::Call& call) { plan.run(call); }};
}

// A value within rounding of a ReLU's kink may fall on either side, which changes its whole gradient.
bool may_differ_by_chance(const core::Operation& operation) {
  const auto* norm = std::get_if<core::Norm>(&operation);
  return norm != nullptr && norm->backward() &&
         (norm->activation.kind == core::ActivationKind::relu ||
          norm->activation.kind == core::ActivationKind::leaky_relu);
}

std::string verdict_on(const Miniature& small, int ordinal) {
  constexpr double kCostWorthThreads = 4;
  const core::Operation& operation = small.operation;
  const Plan on_gpu(operation, {.device = ordinal, .vetted = false, .watched = false}, small.choice);
  const Plan on_cpu(
      operation,
      {.device = kCpuDevice, .threads = cost_to_check(operation) > kCostWorthThreads ? 0 : 1, .watched = false});
  const auto fault_with = [&](std::uint64_t seed) {
    return checking::differences(signature_of(operation), ordinal, runner_of(on_gpu), runner_of(on_cpu), seed);
  };
  const std::string fault = fault_with(1);
  if (fault.empty() || (may_differ_by_chance(operation) && fault.starts_with("element") && fault_with(100).empty())) {
    return {};
  }
  const bool has_command = std::holds_alternative<core::Problem>(operation);
  return fmt::format(
      "a kernel failed its check on the {}, and is not used there: {}. Please report it. {}\n{}",
      cuda::gpu_at(ordinal).name, fault,
      has_command ? "This repeats it:" : "A run with HALOCONV_CACHE_DIR set to an empty folder repeats it:",
      replay_command(operation, ordinal, small.choice));
}

void require_passed(const std::string& verdict) {
  if (!verdict.empty()) throw core::Error(core::Failure::unavailable, verdict);
}

}  // namespace

void vet(const core::Operation& operation, const Choice& choice, int ordinal) {
  const core::Gpu& gpu = cuda::gpu_at(ordinal);
  if (is_proven(gpu)) return;
  VerdictStore& verdicts = cuda::per_process<VerdictStore>();
  const auto binary_of = [&](const cuda::Kernel& kernel) -> const cuda::Binary& {
    return *cuda::binaries_for({kernel}, cuda::target_of(ordinal))[0];
  };
  std::vector<cuda::Kernel> unchecked;
  for (const cuda::Kernel& kernel : distinct_kernels(choice.recipe)) {
    const std::optional<std::string> verdict = verdicts.find(binary_of(kernel), ordinal);
    require_passed(verdict.value_or(""));
    if (!verdict) unchecked.push_back(kernel);
  }
  if (unchecked.empty()) return;
  // A wrong output does not tell which launch made it, so all that are new share the verdict.
  const std::string verdict = verdict_on(miniature_of(operation, choice, gpu, unchecked), ordinal);
  for (const cuda::Kernel& kernel : unchecked) verdicts.add(binary_of(kernel), ordinal, verdict);
  require_passed(verdict);
}

}  // namespace haloconv::plan
