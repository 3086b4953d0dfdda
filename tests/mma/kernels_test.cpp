// The mma families' kernels, on the emulator and on a GPU where there is one. Configs are forced so that the tests
// share a short list of specialisations.
#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "mma/params.h"
#include "support/exact.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

using core::Pass;

std::string family_for(const core::Problem& problem) {
  return problem.pass == Pass::weight_gradient ? "mma_wgrad" : "mma";
}

constexpr std::string_view kSmallWarps = "warps=4,warp_rows=2";

std::vector<Job> jobs_of(std::string_view layer, std::string_view knobs, int arch = 80, int multiprocessors = 3) {
  std::vector<Job> jobs;
  for (const core::Problem& problem : core::parse_layer(layer).passes) {
    jobs.push_back({problem, on_emulator(fmt::format("{}:{}", family_for(problem), knobs), arch, multiprocessors)});
    if (has_gpu()) jobs.push_back({problem, on_gpu(family_for(problem))});
  }
  compile_ahead(jobs);
  return jobs;
}

void expect_right(const Job& job) {
  EXPECT_TRUE(is_exact(job.problem, job.target));
  EXPECT_TRUE(is_exact(job.problem, job.target, {.seed = 2, .alpha = 2, .beta = -1, .prepack = true}));
  EXPECT_TRUE(confines_nan(job.problem, job.target, 3));
}

void expect_right(std::string_view layer, std::string_view knobs = kSmallWarps, int arch = 80,
                  int multiprocessors = 3) {
  for (const Job& job : jobs_of(layer, knobs, arch, multiprocessors)) expect_right(job);
}

TEST(Mma, LargeWarpTilesInBothLayouts) {
  const char* volume = "n=2 c=32 k=64 input=4x10x16 filter=3 pad=1";
  expect_right(fmt::format("{} dtype=f16 layout=last passes=f", volume), "warp_rows=4,warp_columns=4");
  expect_right(fmt::format("{} dtype=bf16 layout=first passes=d", volume), "warp_rows=8,warp_columns=2");
  expect_right(fmt::format("{} dtype=bf16 layout=last passes=w", volume), "warp_rows=5,warp_columns=4");
  expect_right("n=2 c=16 k=96 input=20x40 filter=3 pad=1 dtype=f16 layout=last passes=f", "warp_columns=6");
  expect_right(fmt::format("{} dtype=f16 layout=first passes=w", volume), "warps=4,warp_rows=7,warp_columns=2");
}

TEST(Mma, FoldedTaps) {
  expect_right("n=2 c=24 k=30 input=3x13x21 filter=3 pad=1 bias=1 dtype=f16 layout=last passes=fd",
               "folded=1,warp_rows=8,warp_columns=2");
  expect_right("n=2 c=16 k=12 input=19x32 filter=5x2 stride=1x2 pad=2x0 dtype=f16 passes=f", "folded=1,warp_rows=8");
  expect_right("n=3 c=12 k=20 input=8x16 filter=3x1 pad=1x0 dtype=tf32 passes=d", "folded=1");
}

// Teams share a tile's strips where the channels are few. Channels first, y comes as it lies if its rows are aligned.
TEST(Mma, FoldedTapsOfWeightGradients) {
  expect_right("n=2 c=30 k=24 input=3x13x21 filter=3 pad=1 dtype=f16 layout=last passes=w", "folded=8,warps=12");
  expect_right("n=2 c=16 k=12 input=5x14x24 filter=3 pad=1 dtype=bf16 passes=w", "folded=7,warps=12");
  expect_right("n=5 c=40 k=64 input=16x18 filter=3 dtype=f16 passes=w", "warp_rows=9,warps=8");
}

TEST(Mma, StemsTakeTheTapsOfARowAsChannels) {
  const std::string stem = "n=2 c=3 k=16 input=19x37 filter=3x7 stride=2 dilation=1x2 pad=3 dtype=f16";
  for (const char* layout : {"first", "last"}) {
    expect_right(fmt::format("{} layout={} passes=fw", stem, layout), fmt::format("{},stem=1", kSmallWarps));
  }
  const auto filter_bytes = [&](const char* config) {
    return choice_for(core::parse_problem(stem + " passes=f"), on_emulator(config, 80)).recipe.packed_filter_bytes;
  };
  EXPECT_EQ(filter_bytes("mma:stem=1"), 16 * 3 * 32 * 2) << "21 values of a row fill two steps, and not seven";
}

TEST(Mma, WinogradInFastMath) {
  for (const char* rest : {"dtype=f16 layout=last passes=fd", "dtype=bf16 residual=1 activation=relu passes=f"}) {
    const auto layer = fmt::format("n=2 c=32 k=32 input=3x11x16 filter=3 pad=1 bias=1 math=fast {}", rest);
    for (const Job& job : jobs_of(layer, "winograd=2,warp_rows=4", 86)) {
      expect_right(job);
      EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target));
    }
  }
}

TEST(Mma, TmaWhereTheCardHasIt) {
  for (const char* layer : {"n=3 c=24 k=16 input=3x9x10 filter=3 pad=1 dtype=f16 layout=last",
                            "n=2 c=16 k=16 input=9x21 filter=3x1 stride=2 dtype=f16 layout=last"}) {
    for (const Job& job : jobs_of(layer, kSmallWarps, 120)) {
      expect_right(job);
      if (job.target.kind == Target::Kind::gpu) continue;
      EXPECT_FALSE(choice_for(job.problem, job.target).recipe.launches.front().maps.empty());
    }
  }
}

// With `unfused=0` no pass of its own may run a step.
TEST(Mma, ProducersAssembleTheInput) {
  const std::string knobs = fmt::format("{},unfused=0", kSmallWarps);
  expect_right(
      "n=2 c=24 k=8 input=2x3x5 filter=3 pad=1 dtype=f16 layout=last scaling=sample input_activation=relu "
      "upsample=1x2x2 join_channels=8 pad_mode=replicate/reflect/circular passes=fw",
      knobs);
  expect_right(
      "n=2 c=11 k=8 input=4x5x6 filter=3 pad=0x1x1 dtype=f16 scaling=channel input_activation=leaky_relu "
      "input_slope=0.5 join_depth=2 passes=fw",
      knobs);
  expect_right("n=2 c=16 k=8 input=7x9 filter=3 pad=1 dtype=f16 layout=last pad_mode=reflect passes=f", knobs, 75);
}

// A block meets only some of the samples, and must leave empty summaries of the others.
TEST(Mma, ConsumersKeepMoments) {
  const char* steps = "filter=3 pad=1 bias=1 residual=1 activation=relu moments=1 dtype=f16 passes=f";
  expect_right(fmt::format("n=5 c=16 k=20 input=9x20 {}", steps), "warp_rows=2,warp_columns=1,unfused=0", 80, 5);
  expect_right(fmt::format("n=3 c=16 k=32 input=24x32 layout=last {}", steps), "warp_rows=4,warp_columns=2,unfused=0");
  expect_right(fmt::format("n=3 c=16 k=32 input=24x32 {}", steps), "warp_rows=4,warp_columns=2,unfused=0");
}

TEST(Mma, OddChannelsWidthsAndAlignment) {
  expect_right("n=2 c=19 k=13 input=3x7x9 filter=3 pad=1 bias=1 dtype=f16 layout=first");
  expect_right("n=2 c=13 k=3 input=9x11 filter=2x3 pad=1 bias=1 dtype=f16 layout=last");
  expect_right("n=3 c=16 k=16 input=6x12 filter=3 pad=1 align=2 dtype=f16 layout=last");
  expect_right("n=2 c=18 k=26 groups=2 input=31 filter=3 dtype=f16");
}

TEST(Mma, StridesDilationsAndTheirPhases) {
  expect_right("n=2 c=9 k=10 input=3x5x7 filter=3x4x2 stride=2x2x3 pad=1x1x0 transposed=1 bias=1 dtype=f16");
  expect_right("n=2 c=9 k=10 input=17x41 filter=3x5 stride=4x6 dilation=2x4 pad=3x2 dtype=f16");
  expect_right("n=1 c=5 k=6 input=6001 filter=3 dilation=2900 dtype=f16");
}

// Outer taps move a patch's corner between odd and even columns.
TEST(Mma, PairsOfPixelsAtEitherParity) {
  expect_right("n=2 c=8 k=12 input=5x20 filter=3 pad=1 dtype=f16");
  expect_right("n=1 c=8 k=12 input=9008 filter=3 dilation=4499 dtype=f16 passes=fw");
}

TEST(Mma, LongFilterRowsInSegments) {
  expect_right("n=2 c=40 k=36 groups=2 input=300 filter=41 stride=2 pad=20 dtype=f16 passes=w", "segment=14");
}

TEST(Mma, SplitReductions) {
  expect_right("n=1 c=200 k=12 input=4x8 filter=3 pad=1 bias=1 dtype=f16 passes=f", "warp_rows=2,splits=13", 80, 40);
  expect_right("n=1 c=200 k=7 input=5x5 filter=3 pad=1 bias=1 dtype=f16 layout=last passes=f", "warp_rows=2,splits=13",
               80, 40);
}

TEST(Mma, TuringCopiesThroughRegisters) {
  expect_right("n=2 c=24 k=16 input=3x9x10 filter=3 pad=1 bias=1 dtype=f16 layout=last", kSmallWarps, 75);
}

// Truncating 1 + 3 * 2^-12 would give 1.
TEST(Mma, Tf32OperandsAreRoundedToNearest) {
  for (const char* layout : {"first", "last"}) {
    const auto layer = fmt::format("n=2 c=12 k=8 input=3x6x9 filter=3 pad=1 dtype=tf32 layout={} passes=fw", layout);
    for (const Job& job : jobs_of(layer, kSmallWarps)) {
      expect_right(job);
      EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target));
      Experiment experiment(job.problem);
      for (Array* array : {&experiment.image(), &experiment.other()}) {
        array->fill([](core::Index) { return 1 + 3 * 0x1p-12; });
      }
      experiment.run(job.target);
      const Position centre{1, 1, 1, 1, 1};
      EXPECT_NEAR(experiment.output().get(centre) / static_cast<double>(experiment.terms()), 1 + 0x1p-9, 0x1p-14);
    }
  }
}

// The tiles overhang y, and their idle positions would pair the NaN with taps that never reach it.
TEST(Mma, NanInTheLastColumnReachesOnlyTheLastTap) {
  for (const Job& job : jobs_of("n=1 c=9 k=9 input=5x15 filter=3 dtype=f16 passes=w", kSmallWarps)) {
    Experiment experiment(job.problem);
    experiment.fill_with_integers();
    experiment.image().set({0, 4, 0, 4, 14}, NAN);
    EXPECT_TRUE(is_exact(experiment, job.target));
  }
}

TEST(Mma, LongChainsAreSetAsideAndJoined) {
  const Job job = jobs_of("n=1 c=3 k=3 input=110001 filter=3 dtype=f16 passes=w", kSmallWarps, 80, 1).front();
  kernels::mma::WgradParams p{};
  std::memcpy(&p, choice_for(job.problem, job.target).recipe.launches.front().params.data(), sizeof p);
  EXPECT_LE(p.chain * p.tile.pixels, 1 << 14);
  EXPECT_GT(p.tiles / p.dw_tiles.splits, 2 * p.chain);
  EXPECT_TRUE(is_exact(job.problem, job.target));
}

// Each tap of so long a filter is a dw tile, and together they overflow the scratch.
TEST(Mma, LargeGradientsAreMadeInRounds) {
  for (const Job& job : jobs_of("n=1 c=9 k=2 input=40010 filter=40000 dtype=f16 passes=w", "warp_rows=2,inner=0")) {
    EXPECT_GT(choice_for(job.problem, job.target).recipe.launches.size(), 2U);
    EXPECT_TRUE(is_exact(job.problem, job.target, {.beta = 2}));
  }
}

// A GPU's machine has the cores to compile any warp tiling; the emulator keeps to the kernels of the tests above.
TEST(Mma, RandomProblems) {
  std::mt19937_64 random(4);
  std::vector<Job> jobs;
  while (jobs.size() < (has_gpu() ? 200U : 40U)) {
    core::Problem problem = random_problem(random);
    if (!has_gpu()) problem.dtype = core::DType::f16;
    const std::string family = family_for(problem);
    const auto on = [](const std::string& config) { return has_gpu() ? on_gpu(config) : on_emulator(config, 80); };
    const auto config = any_candidate(problem, on(family), random);
    if (config && (has_gpu() || ((*config)["warp_rows"] == 2 && (*config)["warp_columns"] <= 2)))
      jobs.push_back({problem, on(to_text(*config))});
  }
  compile_ahead(jobs);
  for (const Job& job : jobs) expect_right(job);
}

}  // namespace
}  // namespace haloconv::testing
