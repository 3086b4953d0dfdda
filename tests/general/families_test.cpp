// The general, gemm and bias families, on the emulator and on a GPU where there is one.
#include <fmt/core.h>

#include <initializer_list>
#include <string_view>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

using core::DType;
using core::Problem;
using Lines = std::initializer_list<std::string_view>;

void expect_right(const std::vector<Job>& jobs) {
  compile_ahead(jobs);
  std::uint64_t seed = 0;
  for (const Job& job : jobs) {
    const bool scaled = ++seed % 2 == 0;
    EXPECT_TRUE(is_exact(job.problem, job.target, {seed, scaled ? 2.0 : 1.0, scaled ? -1.0 : 0.0}));
    EXPECT_TRUE(confines_nan(job.problem, job.target, seed));
  }
}

std::vector<Job> jobs_of(Lines lines, const std::string& config, int arch = 90) {
  std::vector<Job> jobs;
  for (const std::string_view line : lines) {
    for (const Problem& problem : core::parse_layer(line).passes) {
      jobs.push_back({problem, on_emulator(config, arch)});
      if (has_gpu()) jobs.push_back({problem, on_gpu(config)});
    }
  }
  return jobs;
}

// Those of `count` random problems that the config serves. The emulator keeps to one type, for the compiler's sake.
std::vector<Job> random_jobs(const Target& target, int count, std::optional<DType> type) {
  std::mt19937_64 random(count);
  std::vector<Job> jobs;
  while (std::ssize(jobs) < count) {
    const Problem problem = random_problem(random);
    if (type && problem.dtype != *type) continue;
    try {
      choice_for(problem, target);
      jobs.push_back({problem, target});
    } catch (const core::Error&) {
      EXPECT_NE(target.config, "general") << to_text(problem);
    }
  }
  return jobs;
}

TEST(General, RandomProblemsAreExact) {
  expect_right(random_jobs(on_emulator("general", 52), 60, DType::f16));
  if (has_gpu()) expect_right(random_jobs(on_gpu("general"), 300, {}));
}

TEST(General, DataGradientsSolveForTheirTaps) {
  expect_right(jobs_of({"n=1 c=2 k=2 input=200 filter=9 stride=6 dilation=4 pad=5 dtype=f16 passes=d",
                        "n=1 c=2 k=2 input=300 filter=11 stride=7 dilation=5 pad=-3 dtype=f16 passes=d",
                        "n=1 c=3 k=1 input=5 filter=1000 stride=100 transposed=1 dtype=f16 passes=f"},
                       "general"));
}

TEST(General, CoordinatesMayPass32Bits) {
  expect_right(jobs_of(
      {"n=2 c=2 k=2 input=5 filter=3 dilation=30000000001 stride=30000000000 pad=60000000000 dtype=f16"}, "general"));
}

TEST(General, SumsNeedNoWorkspace) {
  const Problem problem = core::parse_problem("n=4 c=2 k=2 input=64x64 filter=2 dtype=f16 passes=w");
  EXPECT_GT(choice_for(problem, on_emulator("general")).workspace_bytes, 0);
  EXPECT_EQ(choice_for(problem, on_emulator("general:splits=1")).workspace_bytes, 0);
  EXPECT_TRUE(is_exact(problem, on_emulator("general:splits=1")));
  EXPECT_TRUE(is_accurate_and_repeatable(problem, on_emulator("general")));
}

TEST(General, FewLongSumsAreSharedOut) {
  for (const char* layout : {"first", "last"}) {
    for (const char* shape : {"n=1 c=37 k=1 input=13x12x11 filter=13x11x11 passes=f",
                              "n=1 c=14 k=2 groups=2 input=150x140 filter=75x71 stride=80 dilation=2 pad=9 passes=f",
                              "n=1 c=2 k=1 input=40000 filter=40000 pad=39999 transposed=1 passes=f",
                              "n=1 c=1 k=70 input=2x1 filter=44x33 stride=2x1 pad=43x32 passes=d"}) {
      const std::string line = fmt::format("{} bias=1 dtype=f16 layout={}", shape, layout);
      const std::vector<Job> jobs = jobs_of({line}, "general");
      EXPECT_GT(choice_for(jobs[0].problem, jobs[0].target).config["splits"], 1) << line;
      EXPECT_TRUE(is_accurate_and_repeatable(jobs[0].problem, jobs[0].target));
      expect_right(jobs);
      expect_right(jobs_of({line}, "general:splits=1"));
    }
  }
}

TEST(General, AFilterAsLargeAsItsImageFillsTheCardWithLittleWorkspace) {
  for (const char* rest : {"input=192x192x192 dtype=f16 layout=last", "input=192x192x192 dtype=tf32",
                           "input=194x194x194 dtype=f32", "input=193x200x192 dtype=bf16 layout=last"}) {
    for (const Problem& problem : core::parse_layer(fmt::format("n=2 c=32 k=1 filter=192 {}", rest)).passes) {
      const plan::Choice choice = plan::choose(problem, core::typical_gpu("sm_90"));
      EXPECT_LE(choice.workspace_bytes, 64 << 20) << to_text(problem);
      // gemm_wgmma packs first, and then has one persistent block on each multiprocessor.
      const bool is_persistent = choice.config.family == "gemm_wgmma";
      const cuda::Launch& products = choice.recipe.launches.at(is_persistent ? 1 : 0);
      EXPECT_GE(core::product(products.grid), (is_persistent ? 1 : 2) * 132) << to_text(problem);
    }
  }
}

constexpr const char* kSmallTile = "gemm:row_warps=2,column_warps=2,lane_rows=4";

TEST(Gemm, RandomProblemsAreExact) {
  expect_right(random_jobs(on_emulator(kSmallTile), 60, DType::f32));
  if (has_gpu()) expect_right(random_jobs(on_gpu("gemm"), 300, {}));
}

TEST(Gemm, RaggedTilesAndLongSumsAreExact) {
  const Lines lines{"n=2 c=50 k=70 input=11x10 filter=3 pad=1 bias=1 dtype=f32"};
  expect_right(jobs_of(lines, "gemm:row_warps=3"));
  expect_right(jobs_of(lines, "gemm:row_warps=2,lane_rows=16"));
}

TEST(Gemm, AlikePhasesShareOneLaunch) {
  for (const char* layout : {"first", "last"}) {
    for (const char* shape : {"input=3x4 filter=14 stride=14", "input=5 filter=400 stride=100 pad=100"}) {
      const auto jobs = jobs_of(
          {fmt::format("n=2 c=10 k=8 groups=2 {} transposed=1 bias=1 dtype=f32 layout={} passes=f", shape, layout)},
          kSmallTile);
      EXPECT_EQ(choice_for(jobs[0].problem, jobs[0].target).recipe.launches.size(), 1);
      expect_right(jobs);
    }
  }
  expect_right(jobs_of({"n=2 c=3 k=5 input=8x9 filter=4x3 stride=2 pad=2x1 dtype=f32 passes=d"}, kSmallTile));
}

TEST(Gemm, PhasesJoinWhateverThePaddingAndTheFilter) {
  const auto jobs = jobs_of({"n=2 c=3 k=5 input=7 filter=33 stride=15 pad=4 transposed=1 dtype=f32 passes=f",
                             "n=2 c=3 k=5 input=200 filter=7 stride=100 pad=3 dtype=f32 layout=last passes=d"},
                            kSmallTile);
  for (const Job& job : jobs) EXPECT_EQ(choice_for(job.problem, job.target).recipe.launches.size(), 2);
  expect_right(jobs);
}

TEST(Gemm, OldCardsLoadThroughRegisters) {
  expect_right(jobs_of({"n=3 c=20 k=24 input=9x30 filter=3 stride=2 pad=1 dtype=f16 layout=last"}, kSmallTile, 61));
  expect_right(jobs_of({"n=2 c=6 k=40 groups=2 input=300 filter=5 pad=9 dilation=3 dtype=f64"}, kSmallTile, 52));
}

TEST(Gemm, PaddingFieldsHoldTheWidestFilters) {
  expect_right(jobs_of({"n=1 c=1 k=2 input=5x6x7 filter=4 dilation=5 pad=8 dtype=f32",
                        "n=1 c=1 k=2 input=9x9x9 filter=3 dilation=36 pad=36 dtype=f32",
                        "n=1 c=1 k=2 input=3x2x4 filter=16 pad=8 dtype=f32",
                        "n=1 c=1 k=2 input=40x30 filter=2 dilation=63 pad=70 dtype=f32"},
                       kSmallTile));
  const Problem too_wide = core::parse_problem("n=1 c=1 k=2 input=5x6x7 filter=17 pad=8 dtype=f32");
  EXPECT_THROW(choice_for(too_wide, on_emulator("gemm")), core::Error);
}

TEST(Gemm, SplitSumsAreAccurateAndRepeatable) {
  for (const Job& job : jobs_of({"n=8 c=4 k=8 input=30x30 filter=3 pad=1 dtype=f32 passes=w"}, kSmallTile)) {
    EXPECT_GT(choice_for(job.problem, job.target).config["splits"], 1);
    EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target));
  }
}

TEST(Gemm, SmallImagesSplitTheirSums) {
  for (const char* layout : {"first", "last"}) {
    for (const char* shape : {"n=2 c=300 k=30 input=4x5 filter=3 pad=1 passes=f",
                              "n=1 c=5 k=600 input=7x6 filter=3x1 stride=2 pad=1x0 passes=d",
                              "n=2 c=1100 k=6 input=3x2 filter=2 stride=2 transposed=1 passes=f"}) {
      const std::string line = fmt::format("{} bias=1 dtype=f32 layout={}", shape, layout);
      const Job job{core::parse_problem(line), on_emulator(kSmallTile, 90, 8)};
      EXPECT_GT(choice_for(job.problem, job.target).config["splits"], 1) << line;
      EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target));
      expect_right({job, job});
      if (has_gpu()) expect_right({{job.problem, on_gpu(kSmallTile)}});
    }
  }
}

TEST(Bias, AnyChannelCountAndAlignmentIsExact) {
  for (const char* layout : {"first", "last"}) {
    for (const int k : {1, 3, 8, 30, 601}) {
      for (const char* rest : {"n=3 input=7x7", "n=2 input=1", "n=1 input=40x40", "n=2 input=5x9 align=2"}) {
        expect_right(
            jobs_of({fmt::format("c=1 k={} {} filter=1 dtype=f16 layout={} passes=b", k, rest, layout)}, "bias"));
      }
    }
  }
}

TEST(Bias, GapsBetweenPixelsAreLeftOut) {
  expect_right(
      jobs_of({"n=2 c=1 k=5 input=9 filter=1 dtype=f16 passes=b x_strides=9x9x1 w_strides=1x1x1 y_strides=72x1x8",
               "n=2 c=1 k=8 input=9 filter=1 dtype=f16 passes=b x_strides=9x9x1 w_strides=1x1x1 y_strides=99x1x11",
               "n=2 c=1 k=3 input=9 filter=1 dtype=f16 passes=b x_strides=9x9x1 w_strides=1x1x1 y_strides=37x11x1"},
              "bias"));
}

}  // namespace
}  // namespace haloconv::testing
