// The gemm_wgmma family's kernels, on the emulator and on a Hopper card where there is one.
#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "cuda/gpu.hpp"
#include "support/exact.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

using core::Index;

// The family leaves small problems to others, so a card gets a larger batch.
std::vector<Job> jobs_of(std::string_view layer, std::string_view knobs = "", int multiprocessors = 3) {
  const std::string config = fmt::format("gemm_wgmma{}{}", knobs.empty() ? "" : ":", knobs);
  std::vector<Job> jobs;
  for (core::Problem problem : core::parse_layer(layer).passes) {
    jobs.push_back({problem, on_emulator(config, 90, multiprocessors)});
    problem.n *= 45;
    if (has_gpu() && cuda::gpus()[0].arch == 90) jobs.push_back({problem, on_gpu(config)});
  }
  compile_ahead(jobs);
  return jobs;
}

void expect_right(const Job& job) {
  EXPECT_TRUE(is_exact(job.problem, job.target));
  EXPECT_TRUE(is_exact(job.problem, job.target, {.seed = 2, .alpha = 2, .beta = -1, .prepack = true}));
  EXPECT_TRUE(confines_nan(job.problem, job.target, 3));
}

void expect_right(std::string_view layer, std::string_view knobs = "") {
  for (const Job& job : jobs_of(layer, knobs)) expect_right(job);
}

TEST(GemmWgmma, LongFiltersWithLargeStrides) {
  expect_right("n=2 c=24 k=20 input=60 filter=33 stride=15 pad=4 transposed=1 bias=1 dtype=tf32");
  expect_right("n=2 c=3 k=3 groups=3 input=9x8 filter=32 stride=16 pad=8 transposed=1 dtype=f16");
  expect_right("n=2 c=1 k=41 input=9000 filter=126 stride=96 pad=15 dtype=bf16 passes=f");
}

TEST(GemmWgmma, DilationsLargerThanTheImage) {
  expect_right("n=2 c=20 k=12 input=3x13x13 filter=3 pad=12 dilation=12 dtype=tf32");
}

TEST(GemmWgmma, VectorsAlongPixels) {
  expect_right("n=3 c=72 k=40 input=14x14 filter=1 bias=1 dtype=f16 passes=f", "blocks=2");
  expect_right("n=3 c=72 k=40 input=9x14 filter=3x1 pad=1x0 bias=1 dtype=tf32 passes=f", "blocks=1");
  expect_right("n=3 c=72 k=40 input=14x14 filter=1 align=2 dtype=f16 passes=f");
}

TEST(GemmWgmma, VectorsAlongChannels) {
  expect_right("n=3 c=40 k=24 input=14x13 filter=3 stride=2 pad=1 bias=1 dtype=bf16 layout=last", "in_place=0");
  expect_right("n=3 c=36 k=20 groups=2 input=14x13 filter=3 pad=1 bias=1 dtype=tf32 layout=last passes=f");
}

TEST(GemmWgmma, TmaReadsTheOtherMatrixInPlace) {
  for (const Job& job :
       jobs_of("n=3 c=32 k=40 groups=2 input=12x14 filter=3 pad=1 dtype=f16 passes=fw", "in_place=1")) {
    EXPECT_TRUE(choice_for(job.problem, job.target).recipe.packing.empty());
    expect_right(job);
  }
}

TEST(GemmWgmma, ShiftsOfYWidenANarrowWeightGradient) {
  expect_right("n=3 c=20 k=24 input=13x12 filter=3 pad=1 dtype=tf32 passes=w", "shifts=1");
  expect_right("n=2 c=9 k=16 input=9x6x9 filter=5x2x3 pad=1x0x0 stride=1x1x2 dilation=2x1x1 dtype=tf32 passes=w",
               "shifts=1");
}

TEST(GemmWgmma, APointwiseWeightGradientMaySwapItsOperands) {
  expect_right("n=3 c=40 k=72 input=16x14 filter=1 dtype=f16 passes=w", "swapped=1,in_place=1");
  expect_right("n=3 c=40 k=72 input=7x13 filter=1 dtype=f16 passes=w", "swapped=1,in_place=0");
}

TEST(GemmWgmma, ALargeYIsPackedInRounds) {
  const Job job = jobs_of("n=1 c=8 k=60 input=9001 filter=2 dtype=tf32 layout=last passes=w", "", 1).front();
  EXPECT_GE(choice_for(job.problem, job.target).recipe.launches.size(), 5U);
  expect_right(job);
}

TEST(GemmWgmma, TheEpilogueFollowsWholeAndSplitSums) {
  for (const auto& [shape, splits] :
       {std::pair{"n=2 c=16 k=20 input=20x20", false}, {"n=1 c=400 k=20 input=4x6", true}}) {
    const auto jobs = jobs_of(
        fmt::format("{} filter=3 pad=1 bias=1 residual=1 activation=relu dtype=f16 passes=f", shape), "unfused=0");
    EXPECT_EQ(choice_for(jobs[0].problem, jobs[0].target).config["splits"] > 1, splits);
    for (const Job& job : jobs) expect_right(job);
  }
}

// Truncating 1 + 3 * 2^-12 would give 1.
TEST(GemmWgmma, Tf32OperandsAreRoundedToNearest) {
  for (const char* knobs : {"in_place=0", "in_place=1"}) {
    for (const Job& job : jobs_of("n=3 c=20 k=24 input=12x12 filter=3 dtype=tf32 passes=f", knobs)) {
      Experiment experiment(job.problem);
      for (Array* array : {&experiment.image(), &experiment.other()})
        array->fill([](Index) { return 1 + 3 * 0x1p-12; });
      experiment.run(job.target);
      EXPECT_NEAR(experiment.output().get({}) / static_cast<double>(experiment.terms()), 1 + 0x1p-9, 0x1p-14);
    }
  }
}

constexpr const char* kF32Layer = "n=2 c=32 k=32 input=12x12 filter=3 dtype=f32";

TEST(GemmWgmma, F32KeepsItsAccuracy) {
  for (const Job& job : jobs_of(kF32Layer)) {
    expect_right(job);
    EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target));
  }
}

TEST(GemmWgmma, F32KeepsTheEndsOfItsRange) {
  constexpr double kInf = HUGE_VAL, kOdd = 1 + 0x1p-20;
  const std::vector<std::pair<double, double>> factors{{kInf, 1},
                                                       {-kInf, kOdd},
                                                       {kInf, 1 - 0x1p-20},
                                                       {kInf, -kInf},
                                                       {kInf, 0},
                                                       {kInf, 0x1p-136},
                                                       {0x3p-147, 2},
                                                       {0x1p-147, 0x1p100},
                                                       {FLT_MAX, 0x1p-100},
                                                       {FLT_MAX, 1},
                                                       {-FLT_MAX, 2},
                                                       {0x1p126 * kOdd, 0.5},
                                                       {0x1p100 * (1 + 0x1p-11), 0x1.8p27}};
  for (const Job& job : jobs_of(fmt::format("{} passes=f", kF32Layer))) {
    for (const auto& [a, b] : factors) {
      for (const bool exchanged : {false, true}) {
        Experiment experiment(job.problem);
        for (Array* array : {&experiment.image(), &experiment.other()}) array->fill([](Index) { return 0; });
        experiment.image().set({}, exchanged ? b : a);
        experiment.other().set({}, exchanged ? a : b);
        experiment.run(job.target);
        const float wanted = static_cast<float>(a) * static_cast<float>(b),
                    got = static_cast<float>(experiment.output().get({}));
        EXPECT_TRUE(got == wanted || (std::isnan(got) && std::isnan(wanted)) ||
                    std::abs(got - wanted) < 0x1p-21 * std::abs(wanted))
            << a << " * " << b << " gave " << got;
      }
    }
  }
}

TEST(GemmWgmma, RandomProblems) {
  std::mt19937_64 random(7);
  std::vector<Job> jobs;
  while (jobs.size() < 16) {
    const core::Problem problem = random_problem(random);
    if (const auto config = any_candidate(problem, on_emulator("gemm_wgmma", 90, 1), random))
      jobs.push_back({problem, on_emulator(to_text(*config), 90, 1)});
  }
  compile_ahead(jobs);
  for (const Job& job : jobs) expect_right(job);
}

}  // namespace
}  // namespace haloconv::testing
