// Each problem compiles kernels of its own, which only a machine with a GPU has the cores for.
#include <fmt/core.h>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

// Larger than random_problem's, so that there are several tiles, segments and blocks of channels.
std::string random_layer(std::mt19937_64& random) {
  const auto among = [&]<class T>(std::initializer_list<T> values) { return values.begin()[random() % values.size()]; };
  const int rank = among({1, 2, 2, 3, 3, 3}), stride = among({1, 1, 1, 2, 2, 3});
  const auto axes = [&](auto draw) {
    std::string text = std::to_string(draw());
    for (int axis = 1; axis < rank; ++axis) text += "x" + std::to_string(draw());
    return text;
  };
  const int unit = among({1, 2, 8}), same = among({0, 0, 0, 3, 3, 5, 7});  // Sizes that stay whole let pixels fold.
  const std::string input = axes([&] {
    return (7 + random() % (rank == 1 ? 3000 : rank == 2 ? 70 : 22)) / unit * unit;
  });
  const std::string filter = axes([&] { return same != 0 ? same : among({1, 2, 3, 4, 5, 7}); });
  const std::string pad = axes([&] { return same != 0 ? same / 2 : random() % 4; });
  const int fan_in = among({1, 1, 1, 1, 1, 2, 3, 4, 8, 16, 24, 32});
  const int fan_out = random() % 4 == 0 ? among({1, 2, 3, 5, 8}) : fan_in;
  const int groups = fan_in > 4 ? among({2, 3, 4}) : among({2, 7, 16, 32, 54});
  const int n = among({1, 2, 5}), dilation = stride == 1 ? among({1, 1, 1, 2, 3}) : 1, transposed = among({0, 0, 1});
  const char* type = among({"f16", "f16", "bf16", "bf16", "f32", "f32", "f64"});
  const char* layout = among({"first", "last"});
  return fmt::format(
      "n={} c={} k={} groups={} input={} filter={} pad={} stride={} dilation={} transposed={} dtype={} layout={} "
      "bias=1 passes={}",
      n, groups * fan_in, groups * fan_out, groups, input, filter, pad, stride, dilation, transposed, type, layout,
      among({'f', 'd', 'w'}));
}

std::vector<Job> random_jobs(std::size_t count) {
  std::mt19937_64 random(::testing::UnitTest::GetInstance()->random_seed() * GTEST_FLAG_GET(shuffle));
  std::vector<Job> jobs;
  while (jobs.size() < count) {
    try {
      const core::Problem problem = core::parse_problem(random_layer(random));
      if (flops(problem) > 3e8 || view_of(problem, core::Tensor::y).elements() > 1 << 21) continue;
      if (const auto config = any_candidate(problem, on_gpu("grouped"), random))
        jobs.push_back({problem, on_gpu(to_text(*config))});
    } catch (const core::Error&) {
      continue;  // Invalid.
    }
  }
  return jobs;
}

TEST(GroupedOnGpu, RandomLayersAreExactInAnyOfferedConfig) {
  if (!has_gpu()) GTEST_SKIP() << "there is no GPU";
  const std::vector<Job> jobs = random_jobs(64);
  compile_ahead(jobs);
  std::uint64_t seed = 0;
  for (const Job& job : jobs) {
    ++seed;
    EXPECT_TRUE(is_exact(job.problem, job.target, {seed, seed % 3 == 0 ? 2.0 : 1.0, seed % 3 == 0 ? -1.0 : 0.0}));
    EXPECT_TRUE(confines_nan(job.problem, job.target, seed));
  }
}

}  // namespace
}  // namespace haloconv::testing
