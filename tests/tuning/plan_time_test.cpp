// Through the shared library, since this program's own copy of the planner shares unoptimised templates with the tests.
#include <cmath>
#include <ctime>
#include <numeric>

#include "cuda/standin/machine.hpp"
#include "haloconv/haloconv.hpp"
#include "tuning/sizes.hpp"

namespace haloconv::testing {
namespace {

using PlanTime = standin::Machine;

double thread_microseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return 1e6 * static_cast<double>(time.tv_sec) + 1e-3 * static_cast<double>(time.tv_nsec);
}

// The mean over its sizes. Each counts with the least of several times, since other programs may be running.
double microseconds_to_plan(const SizedLayer& layer) {
  std::vector<Problem> problems;
  for (const core::Problem& problem : layer.sizes(31)) problems.emplace_back(to_text(problem));
  Options options;
  options.device = 0;
  std::vector<double> times(problems.size(), INFINITY);
  for (int attempt = 0; attempt < 5; ++attempt) {
    for (std::size_t i = 0; i < problems.size(); ++i) {
      const double start = thread_microseconds();
      const Plan plan(problems[i], options);
      times[i] = std::min(times[i], thread_microseconds() - start);
    }
  }
  return std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
}

// Run on request, since its verdict depends on the machine and the build.
TEST_F(PlanTime, DISABLED_WithACachedKernelAveragesUnder200Microseconds) {
  use_nvrtc();
  set("CUDA_VISIBLE_DEVICES", nullptr);
  set("STANDIN_GPUS", "90");
  standin::in_child([&] {
    load_driver();
    const std::vector<SizedLayer> layers = common_layers();
    double mean = 0, slowest = 0;
    for (const SizedLayer& layer : layers) {
      const double time = microseconds_to_plan(layer);
      mean += time / static_cast<double>(layers.size());
      slowest = std::max(slowest, time);
    }
    fmt::print("A plan takes {:.0f} us on average, and {:.0f} us for the slowest layer.\n", mean, slowest);
    EXPECT_LT(mean, 200);
  });
}

}  // namespace
}  // namespace haloconv::testing
