// A benchmark: the CPU time that choosing a kernel takes. It needs no GPU. Its arguments are architectures.
#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>

#include "plan/recall.hpp"
#include "tuning/sizes.hpp"

namespace haloconv {
namespace {

double microseconds_to_choose(const core::Problem& problem, const core::Gpu& gpu) {
  const std::clock_t start = std::clock();
  plan::recall_or_choose(problem, gpu, {}, plan::Verdicts::needed);
  return 1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

double mean_of(const std::vector<double>& times) {
  return std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
}

void print_times(const std::string& arch) {
  const core::Gpu gpu = core::typical_gpu(arch);
  std::vector<double> firsts, laters;
  for (const testing::SizedLayer& layer : testing::common_layers()) {
    std::vector<double> times;
    for (const core::Problem& problem : layer.sizes(31)) times.push_back(microseconds_to_choose(problem, gpu));
    firsts.push_back(times[0]);
    laters.push_back(mean_of({times.begin() + 1, times.end()}));
  }
  fmt::print("| {} | {:.0f} ({:.0f}) | {:.0f} ({:.0f}) |\n", arch, mean_of(firsts), std::ranges::max(firsts),
             mean_of(laters), std::ranges::max(laters));
}

}  // namespace
}  // namespace haloconv

int main(int count, char** words) try {
  fmt::print("| us, mean (worst pass) | the first size of a class | a later size |\n|---|---|---|\n");
  if (count == 1) haloconv::print_times("sm_90");
  for (int i = 1; i < count; ++i) haloconv::print_times(words[i]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
