// Through the shared library, since this program's own copy of the planner shares unoptimised templates with the tests.
#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>

#include "cuda/standin/machine.hpp"
#include "haloconv/haloconv.hpp"
#include "support/target.hpp"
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

void expect_a_mean_under_200_microseconds() {
  std::vector<double> times;
  for (const SizedLayer& layer : common_layers()) times.push_back(microseconds_to_plan(layer));
  const double mean = std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
  fmt::print("A plan takes {:.0f} us on average. {} of {} passes take over 200 us, and the slowest takes {:.0f}.\n",
             mean, std::ranges::count_if(times, [](double time) { return time > 200; }), times.size(),
             std::ranges::max(times));
  EXPECT_LT(mean, 200);
}

// These run on request, since their verdict depends on the machine and the build.
TEST_F(PlanTime, DISABLED_WithAStandInForAnH100) {
  use_nvrtc();
  set("CUDA_VISIBLE_DEVICES", nullptr);
  set("STANDIN_GPUS", "90");
  set("STANDIN_MULTIPROCESSORS", "132");  // With another count, the fitted correction is left out.
  standin::in_child([&] {
    load_driver();
    expect_a_mean_under_200_microseconds();
  });
}

TEST(PlanTimeOnAGpu, DISABLED_WithItsOwnDriver) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  expect_a_mean_under_200_microseconds();
}

}  // namespace
}  // namespace haloconv::testing
