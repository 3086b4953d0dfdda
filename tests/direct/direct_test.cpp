// The direct family, on the emulator and on a GPU where there is one.
#include <fmt/core.h>

#include <string_view>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

void expect_right(const std::vector<Job>& jobs) {
  compile_ahead(jobs);
  std::uint64_t seed = 0;
  for (const Job& job : jobs) {
    EXPECT_TRUE(is_exact(job.problem, job.target, {++seed}));
    EXPECT_TRUE(is_exact(job.problem, job.target, {.seed = ++seed, .alpha = 2, .beta = -1}));
    EXPECT_TRUE(confines_nan(job.problem, job.target, seed));
  }
}

void expect_right(std::string_view layer, int arch = 90, int multiprocessors = 3) {
  std::vector<Job> jobs;
  for (const core::Problem& problem : core::parse_layer(layer).passes) {
    jobs.push_back({problem, on_emulator("direct", arch, multiprocessors)});
    if (has_gpu()) jobs.push_back({problem, on_gpu("direct")});
  }
  expect_right(jobs);
}

TEST(Direct, StemsAndHeadsInBothLayouts) {
  expect_right("n=2 c=1 k=12 input=4x9x20 filter=3 pad=1 bias=1 dtype=f32");
  expect_right("n=2 c=3 k=16 input=23x37 filter=7 stride=2 pad=3 bias=1 dtype=f32 layout=last");
  expect_right("n=2 c=20 k=3 input=3x5x7 filter=1 bias=1 dtype=f16", 70);
}

TEST(Direct, LongCausalFilters) {
  expect_right("n=2 c=3 k=3 groups=3 input=2500 filter=1100 pad=1099 pad_end=0 dtype=bf16");
}

TEST(Direct, ThreadsShareTheTapsOfALongFiltersGradient) {
  const Target teams = on_emulator(
      "direct:column_taps=16,columns=32,groups=1,lane_channels=1,lane_planes=1,lane_rows=7,planes=1,row_taps=8,slices="
      "1,"
      "splits=1,strips=1,tap_teams=4,turns=2",
      90, 1);
  expect_right(
      {{core::parse_problem("n=2 c=8 k=8 groups=8 input=2100 filter=500 pad=70 dtype=bf16 passes=w"), teams},
       {core::parse_problem("c=1 k=2 input=40x150 filter=19x37 stride=1x2 dilation=1x3 dtype=f32 passes=w"), teams}});
}

TEST(Direct, LargeStrides) {
  expect_right("n=1 c=2 k=2 groups=2 input=5x5 filter=64 stride=32 transposed=1 bias=1 dtype=f32", 75, 132);
  expect_right("n=2 c=1 k=5 input=9000 filter=126 stride=96 pad=15 dtype=f64");
}

TEST(Direct, StrideAndDilationOnOneAxis) {
  expect_right(
      "n=2 c=6 k=6 groups=6 input=5x14x17 filter=3x3x4 stride=2x2x6 dilation=2x3x4 pad=2 dtype=f16 layout=last");
}

TEST(Direct, FusesTheResidualAndTheActivation) {
  const std::string steps = " bias=1 residual=1 activation=leaky_relu slope=0.25 passes=f";
  for (const auto& [layer, splits] : {std::pair{"n=2 c=3 k=20 input=19x30 filter=3 pad=1 dtype=f32 layout=last", false},
                                      {"n=1 c=600 k=2 input=4x8 filter=3 pad=1 dtype=f16", true}}) {
    const core::Problem problem = core::parse_problem(layer + steps);
    const Target target = on_emulator("direct:unfused=0", 90, splits ? 40 : 3);
    EXPECT_EQ(choice_for(problem, target).config["splits"] > 1, splits);
    EXPECT_TRUE(is_exact(problem, target));
  }
}

TEST(Direct, Float32KeepsItsAccuracy) {
  for (const core::Problem& problem : core::parse_layer("n=2 c=2 k=2 input=40x40 filter=21 dtype=f32").passes) {
    EXPECT_TRUE(is_accurate_and_repeatable(problem, on_emulator("direct")));
  }
}

std::string random_layer(std::mt19937_64& random) {
  const auto among = [&]<class T>(std::initializer_list<T> values) { return values.begin()[random() % values.size()]; };
  const int rank = among({1, 2, 2, 3}), unit = among({1, 4});
  const auto axes = [&](auto draw) {
    std::string text = std::to_string(draw());
    for (int axis = 1; axis < rank; ++axis) text += "x" + std::to_string(draw());
    return text;
  };
  const std::string input = axes([&] {
    return (4 + random() % (rank == 1 ? 3000 : rank == 2 ? 70 : 14)) / unit * unit;
  });
  const std::string filter = axes([&] { return 1 + random() % among({3, 7, rank == 1 ? 1500 : rank == 2 ? 40 : 5}); });
  const std::string pad = axes([&] { return random() % among({1, 4, rank == 1 ? 1000 : 9}); });
  const std::string stride = axes([&] { return among({1, 1, 1, 1, 2, 2, 3, 4, rank == 3 ? 1 : 12}); });
  const std::string dilation = axes([&] { return among({1, 1, 1, 1, 1, 2, 3, 6}); });
  const int groups = among({1, 1, 3, 8}), c = groups * among({1, 1, 2, 3, 4, 8}), k = groups * among({1, 1, 3, 4, 20});
  const int n = among({1, 3}), transposed = among({0, 0, 1});
  const char* type = among({"f16", "bf16", "f32", "f32", "f64"});
  const char* layout = among({"first", "last"});
  return fmt::format(
      "n={} c={} k={} groups={} input={} filter={} pad={} stride={} dilation={} transposed={} dtype={} layout={} "
      "bias=1 passes={}",
      n, c, k, groups, input, filter, pad, stride, dilation, transposed, type, layout, among({'f', 'd', 'w'}));
}

TEST(Direct, RandomLayersAreExactInAnyOfferedConfig) {
  std::mt19937_64 random(::testing::UnitTest::GetInstance()->random_seed() * GTEST_FLAG_GET(shuffle));
  std::vector<Job> jobs;
  while (jobs.size() < (has_gpu() ? 48 : 16)) {
    core::Problem problem;
    try {
      problem = core::parse_problem(random_layer(random));
      validate(problem);
    } catch (const core::Error&) {
      continue;
    }
    if (flops(problem) > 1e7 || view_of(problem, core::Tensor::y).elements() > 1 << 17) continue;
    Target target = has_gpu() ? on_gpu("direct") : on_emulator("direct", random() % 2 == 0 ? 90 : 75);
    target.config = to_text(any_candidate(problem, target, random).value());
    jobs.push_back({problem, target});
  }
  expect_right(jobs);
}

TEST(Direct, KeepsThinLayersFromTheLastResortWithinTheWorkspace) {
  for (const char* layer : {"n=1 c=21 k=21 groups=21 input=16x16 filter=64 stride=32 transposed=1",
                            "n=8 c=728 k=728 groups=728 input=65x65 filter=3 stride=2 dilation=2 pad=2",
                            "n=8 c=2048 k=2048 groups=2048 input=65x65 filter=3 dilation=36 pad=36",
                            "n=16 c=384 k=384 groups=384 input=256x200 filter=31 pad=15",
                            "n=1 c=4096 k=4096 groups=4096 input=32768 filter=32768 pad=32767 pad_end=0",
                            "n=1 c=1 k=1 input=960000 filter=192000", "n=1 c=1 k=1 input=128x256x256 filter=31"}) {
    for (const char* rest : {"dtype=f16 layout=first", "dtype=f32 layout=last"}) {
      for (const core::Problem& problem : core::parse_layer(fmt::format("{} {}", layer, rest)).passes) {
        for (const char* arch : {"sm_70", "sm_75", "sm_90"}) {
          const core::Gpu gpu = core::typical_gpu(arch);
          EXPECT_NE(plan::choose(problem, gpu).config.family, "general") << to_text(problem) << " on " << arch;
          EXPECT_LE(plan::choose(problem, gpu, {.config = "direct"}).workspace_bytes, 32 << 20) << to_text(problem);
        }
      }
    }
  }
}

}  // namespace
}  // namespace haloconv::testing
