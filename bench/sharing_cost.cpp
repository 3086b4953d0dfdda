// A benchmark: the GPU time of sizes on the kernels that their class shares, over that on kernels of their own.
//   sharing_cost [SIZES [ARCH]]     SIZES of each pass. With ARCH it only fills the kernel cache, and needs no GPU.
#include <cmath>
#include <numeric>

#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "plan/recall.hpp"
#include "plan/shared_kernels.hpp"
#include "tuning/shortlist.hpp"
#include "tuning/sizes.hpp"
#include "tuning/trial.hpp"

namespace haloconv {
namespace {

struct Sizes {
  std::vector<core::Problem> problems;
  std::vector<plan::Choice> shared, own;
};

Sizes planned(std::size_t count, const core::Gpu& gpu) {
  Sizes sizes;
  for (const testing::SizedLayer& layer : testing::common_layers()) {
    for (const core::Problem& problem : layer.sizes(count)) {
      if (plan::has_standard_size(problem)) continue;
      sizes.problems.push_back(problem);
      sizes.shared.push_back(plan::recall_or_choose(problem, gpu, {}, plan::Verdicts::needed));
      sizes.own.push_back(plan::choose(problem, gpu, {}, plan::Verdicts::needed));
    }
  }
  for (const auto* choices : {&sizes.shared, &sizes.own}) cuda::binaries_for(tuning::kernels_of(*choices), {gpu.arch});
  return sizes;
}

void print_cost(const Sizes& sizes) {
  std::vector<double> ratios;
  for (std::size_t i = 0; i < sizes.problems.size(); ++i) {
    const core::Problem& problem = sizes.problems[i];
    const tuning::Trial trial(problem, 0, std::max(sizes.shared[i].workspace_bytes, sizes.own[i].workspace_bytes));
    const double shared = trial.microseconds(plan::Plan(problem, {.device = 0}, sizes.shared[i]));
    const double own = trial.microseconds(plan::Plan(problem, {.device = 0}, sizes.own[i]));
    ratios.push_back(shared / own);
    fmt::print("{:8.1f} us shared {:8.1f} us own  {}\n", shared, own, to_text(problem));
  }
  fmt::print("Over {} passes, sharing takes {:.3f} times as long on average, and {:.2f} at worst.\n", ratios.size(),
             std::reduce(ratios.begin(), ratios.end()) / static_cast<double>(ratios.size()), std::ranges::max(ratios));
}

}  // namespace
}  // namespace haloconv

int main(int count, char** words) try {
  using namespace haloconv;
  const std::size_t each = count > 1 ? std::stoul(words[1]) : 6;
  const Sizes sizes = planned(each, count > 2 ? core::typical_gpu(words[2]) : cuda::gpu_at(0));
  if (count <= 2) print_cost(sizes);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
