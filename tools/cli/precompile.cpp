#include <algorithm>
#include <set>

#include "cli/cases.hpp"
#include "core/operation_line.hpp"
#include "cuda/cache.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "formats/problems.hpp"
#include "formats/text.hpp"
#include "plan/log.hpp"
#include "plan/miniature.hpp"

namespace haloconv::cli {
namespace {

using core::Index;

using Card = std::pair<core::Gpu, cuda::Target>;

std::vector<Card> cards_of(const PrecompileOptions& options) {
  std::vector<Card> cards;
  for (const std::string& arch : options.archs) {
    const core::Gpu gpu = core::typical_gpu(arch);
    cards.emplace_back(gpu, cuda::Target{gpu.arch});
  }
  if (options.device == "cpu") core::refuse("--device is 'cpu': only GPU kernels are compiled");
  if (!cards.empty()) return cards;
  const int device = device_of(options);
  if (device == plan::kCpuDevice) core::refuse("--arch is missing: with no usable GPU here, name one such as sm_90");
  return {{cuda::gpu_at(device), cuda::target_of(device)}};
}

// Each comes once.
std::vector<core::Operation> read_logs(const std::vector<std::string>& paths) {
  std::vector<core::Operation> operations;
  std::set<std::string, std::less<>> seen;
  for (const std::string& path : paths) {
    const std::string text = formats::read_text(path);
    bool has_any = false;
    for (formats::Lines lines(text); formats::locate_errors([&] { return lines.next(); }, [&] { return path; });) {
      const std::string_view line = plan::operation_in(lines.text());
      has_any |= !line.empty();
      if (line.empty() || !seen.emplace(line).second) continue;
      operations.push_back(formats::locate_errors([&] { return core::parse_operation_line(line); },
                                                  [&] { return fmt::format("{}:{}", path, lines.number()); }));
    }
    if (!has_any)
      core::refuse("{}: it has no call: run the program with HALOCONV_LOG=1, and save its standard error", path);
  }
  return operations;
}

// Returns how many the cache lacked. The library goes on from memory when it cannot store a kernel, but here storing is
// the point.
Index fill_cache(std::vector<cuda::Kernel> kernels, const cuda::Target& target) {
  const auto is_cached = [&](const cuda::Kernel& kernel) { return cuda::is_cached(kernel, target); };
  std::erase_if(kernels, is_cached);
  if (kernels.empty()) return 0;
  if (cuda::KernelCache().why_unwritable().empty()) cuda::binaries_for(kernels, target);
  if (std::ranges::all_of(kernels, is_cached)) return std::ssize(kernels);
  const std::string cause = cuda::KernelCache().why_unwritable();
  core::fail(core::Failure::unavailable,
             "the kernel cache cannot be written: {}. Set HALOCONV_CACHE_DIR to a writable folder",
             cause.empty() ? "there is no room for a kernel" : cause);
}

}  // namespace

int run(const PrecompileOptions& options) {
  if (options.problems.empty() && options.logs.empty()) core::refuse("PROBLEMS is missing: give some, or --log");
  std::vector<Case> cases = options.problems.empty() ? std::vector<Case>() : read_cases(options);
  std::vector<core::Operation> others;
  for (const core::Operation& operation : read_logs(options.logs)) {
    const auto* problem = std::get_if<core::Problem>(&operation);
    problem != nullptr ? cases.push_back({.problem = *problem, .constraints = constraints_of(options)})
                       : others.push_back(operation);
  }
  const std::vector<Card> cards = cards_of(options);
  JsonList json(options.json);
  ExitStatus status = kDone;
  for (const Card& card : cards) {
    const core::Gpu& gpu = card.first;
    const auto plan = [&](const Case& each) {
      plan::choose(each.problem, gpu, each.constraints, plan::Verdicts::needed);
    };
    status = worse(status, for_each_case(cases, json, plan));
    std::vector<cuda::Kernel> kernels = kernels_of(cases, gpu, options.top);
    for (const core::Operation& operation : others) {
      for (const cuda::Kernel& kernel : plan::distinct_kernels(plan::choice_for(operation, gpu, {}).recipe)) {
        if (std::ranges::count(kernels, kernel) == 0) kernels.push_back(kernel);
      }
    }
    const Index compiled = fill_cache(kernels, card.second);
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
