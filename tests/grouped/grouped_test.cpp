// The grouped family, on the emulator and on a GPU where there is one.
#include <fmt/core.h>

#include <limits>
#include <string_view>

#include "core/problem_text.hpp"
#include "support/exact.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

std::vector<Job> jobs_of(std::string_view layer, const std::string& config = "grouped", int arch = 90) {
  std::vector<Job> jobs;
  for (const core::Problem& problem : core::parse_layer(layer).passes) {
    jobs.push_back({problem, on_emulator(config, arch)});
    if (has_gpu() && config == "grouped") jobs.push_back({problem, on_gpu(config)});
  }
  compile_ahead(jobs);
  return jobs;
}

void expect_right(std::string_view layer, const std::string& config = "grouped", int arch = 90) {
  for (const Job& job : jobs_of(layer, config, arch)) {
    EXPECT_TRUE(is_exact(job.problem, job.target));
    EXPECT_TRUE(is_exact(job.problem, job.target, {.seed = 2, .alpha = 2, .beta = -1}));
    for (const int seed : {1, 2, 3}) EXPECT_TRUE(confines_nan(job.problem, job.target, seed));
  }
}

constexpr std::string_view kVolumes = "n=2 c=40 k=40 groups=40 input=6x11x18 filter=3 pad=1 bias=1";

TEST(Grouped, DepthwiseVolumesInBothLayouts) {
  expect_right(fmt::format("{} dtype=f16 layout=last", kVolumes));
  expect_right(fmt::format("{} dtype=bf16 layout=first", kVolumes), "grouped:fold=1");
}

TEST(Grouped, PixelsFoldIntoChannels) {
  expect_right("n=2 c=3 k=3 groups=3 input=4x9x24 filter=3x3x5 pad=1x1x2 bias=1 dtype=f16", "grouped:fold=8");
  expect_right("n=3 c=5 k=10 groups=5 input=9x24 filter=3 stride=2 pad=1 bias=1 dtype=bf16", "grouped:fold=4");
  expect_right("n=2 c=9 k=9 groups=3 input=70 filter=3 dilation=3 pad=5 pad_end=1 dtype=f16 passes=dw",
               "grouped:fold=2");
  expect_right("n=2 c=12 k=12 groups=6 input=9x13 filter=3x5 stride=2 pad=1 bias=1 dtype=f16 layout=last",
               "grouped:fold=2");
  expect_right("n=1 c=10 k=10 groups=10 input=37 filter=7 pad=3 dtype=f16 layout=last passes=fw", "grouped:fold=4");
}

TEST(Grouped, OddChannelCountsAndWidths) {
  expect_right("n=1 c=54 k=54 groups=54 input=4x7x7 filter=3 pad=1 dtype=bf16 layout=last passes=fw");
  expect_right("n=2 c=11 k=11 groups=11 input=5x9x7 filter=5x1x2 pad=2x0x1 dtype=f16 layout=last passes=dw");
}

TEST(Grouped, StridedAndTransposed) {
  expect_right("n=1 c=12 k=12 groups=12 input=4x5x6 filter=3 stride=2 pad=1 transposed=1 bias=1 dtype=f16");
  expect_right("n=3 c=16 k=16 groups=16 input=14x21 filter=4x2 stride=2x3 pad=2x0 dtype=f16 layout=last");
}

TEST(Grouped, PicturesMarchAlongEitherAxis) {
  const char* layer = "n=3 c=16 k=16 groups=16 input=13x12 filter=3 pad=2 dilation=2 dtype=f16 layout=last passes=fw";
  expect_right(layer, "grouped:along_batch=0");
  expect_right(layer, "grouped:along_batch=1");
}

TEST(Grouped, GroupsThatStraddleChunks) {
  expect_right("n=2 c=15 k=25 groups=5 input=150 filter=4 pad=3 pad_end=0 bias=1 dtype=f16");
  expect_right("n=1 c=64 k=64 groups=2 input=3x6x8 filter=3 pad=1 dtype=bf16 layout=last passes=fw");
}

TEST(Grouped, OrdinaryCores) {
  expect_right("n=2 c=6 k=18 groups=6 input=4x9x10 filter=3 stride=1x2x2 pad=1 bias=1 dtype=f32");
  expect_right("n=2 c=24 k=12 groups=3 input=9x10 filter=3 pad=1 dtype=f32");
  expect_right("n=2 c=12 k=12 groups=3 input=9x10 filter=3 pad=1 dtype=f64 layout=last passes=fw");
  expect_right("n=2 c=10 k=10 groups=10 input=9x10 filter=3 pad=1 dtype=f16 layout=last passes=fw", "grouped", 61);
}

// Tensor cores multiply it by the zeros between groups.
TEST(Grouped, InfStaysInItsGroup) {
  for (const Job& job : jobs_of(fmt::format("{} dtype=f16 layout=last passes=fd", kVolumes))) {
    Experiment experiment(job.problem, {.alpha = 2, .beta = 1});
    experiment.fill_with_integers();
    experiment.image().set({1, 13, 2, 10, 16}, std::numeric_limits<double>::infinity());
    EXPECT_TRUE(is_exact(experiment, job.target));
  }
}

TEST(Grouped, RealValuesAreAccurateAndRepeatable) {
  for (const Job& job : jobs_of(fmt::format("{} dtype=f16 layout=last", kVolumes))) {
    EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target));
  }
}

TEST(Grouped, LeavesWhatOverflowsItsFields) {
  const char* far = "n=1 c=2 k=2 groups=2 input=5 filter=2 stride=4096 pad=0 pad_end=5000000000 dtype=f16";
  EXPECT_EQ(choice_for(core::parse_problem(far), on_emulator()).config.family, "general");
  expect_right("n=1 c=2 k=2 groups=2 input=40x2x3 filter=17x1x1 stride=17x1x1 dtype=f16 passes=f", "");
}

TEST(Grouped, ComesFirstUnlessHoppersDenseKernelsSuitTheGroups) {
  const auto family = [](const std::string& groups, const char* arch, std::uint64_t limit = UINT64_MAX) {
    const core::Problem problem = core::parse_problem("n=8 c=256 k=256 input=28x28 filter=3 pad=1 " + groups);
    return plan::choose(problem, core::typical_gpu(arch), {.workspace_limit = limit}).config.family;
  };
  EXPECT_EQ(family("groups=32 dtype=f16", "sm_90"), "grouped");
  EXPECT_EQ(family("groups=16 dtype=f16", "sm_90"), "halo");
  EXPECT_EQ(family("groups=16 dtype=f16 passes=w", "sm_90"), "grouped");
  EXPECT_EQ(family("groups=8 dtype=f16 passes=w", "sm_90"), "halo_wgrad");
  EXPECT_EQ(family("groups=16 dtype=tf32 passes=w", "sm_90"), "gemm_wgmma");
  const core::Problem long_f32 = core::parse_problem("n=8 c=256 k=256 input=28x28 filter=7 groups=64 dtype=f32");
  EXPECT_EQ(plan::choose(long_f32, core::typical_gpu("sm_90")).config.family, "direct");
  EXPECT_EQ(family("groups=8 dtype=f16", "sm_80"), "grouped");
  EXPECT_EQ(family("groups=8 dtype=f16", "sm_90", 0), "grouped");
}

TEST(Grouped, WorkspaceIsBoundedOnEveryCard) {
  for (const char* layer : {"n=2 c=64 k=64 groups=64 input=512x512x512 filter=5 pad=2",
                            "n=1 c=2 k=2 groups=2 input=32800x32800 filter=3 pad=1",
                            "n=4 c=70000 k=70000 groups=70000 input=14x14 filter=7 pad=3",
                            "n=70000 c=1024 k=1024 groups=32 input=7x7 filter=3 pad=1"}) {
    for (const char* rest : {"dtype=f16 layout=first", "dtype=bf16 layout=last", "dtype=f32 layout=first"}) {
      for (const core::Problem& problem : core::parse_layer(fmt::format("{} {}", layer, rest)).passes) {
        for (const char* arch : {"sm_75", "sm_86", "sm_90"}) {
          const plan::Choice choice = plan::choose(problem, core::typical_gpu(arch), {.config = "grouped"});
          EXPECT_LE(choice.workspace_bytes, 64 << 20) << to_text(problem) << " on " << arch;
        }
      }
    }
  }
}

}  // namespace
}  // namespace haloconv::testing
