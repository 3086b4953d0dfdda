// The gemm_tma family's kernels, on the emulator and on a Hopper card where there is one.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "core/rank.hpp"
#include "cuda/gpu.hpp"
#include "support/exact.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

bool has_hopper() { return has_gpu() && cuda::gpus()[0].arch == 90; }

void add_jobs(std::vector<Job>& jobs, const core::Problem& problem, const std::string& config) {
  jobs.push_back({problem, on_emulator(config, 90, 2)});
  if (has_hopper()) jobs.push_back({problem, on_gpu(config)});
}

std::vector<Job> jobs_of(std::string_view layer, std::string_view knobs) {
  std::vector<Job> jobs;
  for (const core::Problem& problem : core::parse_layer(layer).passes)
    add_jobs(jobs, problem, fmt::format("gemm_tma:{}", knobs));
  compile_ahead(jobs);
  return jobs;
}

void expect_right(const Job& job) {
  EXPECT_TRUE(is_exact(job.problem, job.target));
  EXPECT_TRUE(is_exact(job.problem, job.target, {.seed = 2, .alpha = 2, .beta = -1, .prepack = true}));
  EXPECT_TRUE(confines_nan(job.problem, job.target, 3));
}

constexpr const char* kSquare = "alternates=0,columns=128,rows=128,sideways=0,splits=1";
constexpr const char* kSplit = "alternates=0,columns=128,rows=128,sideways=0,splits=2";
constexpr const char* kAlternating = "alternates=1,columns=128,rows=128,sideways=0,splits=1";

void expect_right(std::string_view layer, std::string_view knobs = kSquare) {
  for (const Job& job : jobs_of(layer, knobs)) expect_right(job);
}

TEST(GemmTma, PixelsRunOnAcrossRowsPlanesAndSamples) {
  expect_right("n=3 c=72 k=56 input=3x4x5 filter=3x2x3 pad=1x0x1 bias=1 dtype=f16 layout=last passes=fdw");
  expect_right("n=3 c=48 k=136 input=9x7 filter=2x3 pad=20x1 dilation=40x1 dtype=f16 layout=last");
  expect_right("n=2 c=48 k=48 input=330 filter=2 pad=20 dilation=300 dtype=f16 layout=last");
}

TEST(GemmTma, StridesAndTheirPhases) {
  expect_right("n=2 c=56 k=48 input=13x14 filter=3x4 stride=2x3 pad=1x2 dtype=f16 layout=last", kAlternating);
  expect_right(
      "n=2 c=56 k=48 input=4x3x5 filter=1x3x2 stride=2x2x4 dilation=1x2x3 pad=0x1x0 transposed=1 bias=1 dtype=f16 "
      "layout=last",
      kAlternating);
}

TEST(GemmTma, APointwiseLayerIsReadAsItLiesInEitherLayout) {
  for (const char* layout : {"first", "last"}) {
    const std::string layer =
        fmt::format("n=3 c=72 k=136 input=9x8 filter=1 bias=1 dtype=f16 passes=fdw layout={}", layout);
    for (const Job& job : jobs_of(layer, kAlternating)) {
      const cuda::Recipe recipe = choice_for(job.problem, job.target).recipe;
      EXPECT_EQ(recipe.packing.size() + recipe.launches.size(), 1U);
      expect_right(job);
    }
  }
}

TEST(GemmTma, ChannelsFirstTapsGoThroughCopies) {
  expect_right("n=2 c=100 k=163 input=5x7 filter=3x2 pad=1 bias=1 dtype=bf16 passes=fdw",
               fmt::format("{},unfused=1", kSquare));
}

TEST(GemmTma, SidewaysEachSampleHasItsOwnBoxes) {
  for (const int splits : {1, 2}) {
    expect_right("n=3 c=100 k=163 input=9x8 filter=3 pad=1 bias=1 dtype=f16 passes=fd",
                 fmt::format("alternates=0,columns=192,rows=128,sideways=1,splits={},unfused=1", splits));
  }
}

TEST(GemmTma, ALargeChannelsFirstFilterIsSummedByLines) {
  for (const char* knobs : {kSquare, kSplit})
    expect_right("n=1 c=204 k=290 input=9x8 filter=3 pad=1 dtype=f16 passes=w", fmt::format("{},unfused=1", knobs));
}

TEST(GemmTma, SplitSums) {
  expect_right("n=3 c=72 k=56 input=9x7 filter=3 stride=1x2 pad=1 bias=1 dtype=f16 layout=last passes=fdw", kSplit);
  expect_right("n=3 c=136 k=72 input=9x8 filter=1 bias=1 dtype=f16 passes=fdw", kSplit);
}

TEST(GemmTma, TheEpilogueFollowsWholeAndSplitSums) {
  for (const char* knobs : {kSquare, kSplit}) {
    for (const char* shape : {"filter=2 layout=last", "filter=1"}) {
      expect_right(
          fmt::format("n=2 c=72 k=56 input=9x8 {} bias=1 residual=1 activation=relu dtype=f16 passes=f", shape),
          fmt::format("{},unfused=0", knobs));
    }
  }
}

// Truncating 1 + 3 * 2^-12 would give 1.
TEST(GemmTma, Tf32OperandsAreRoundedToNearest) {
  for (const char* shape : {"filter=1x2 layout=last passes=fd", "filter=1 passes=w"}) {
    for (const Job& job : jobs_of(fmt::format("n=2 c=52 k=60 input=6x6 {} dtype=tf32", shape), kSquare)) {
      expect_right(job);
      if (job.problem.pass == core::Pass::data_gradient) continue;
      Experiment experiment(job.problem);
      for (Array* array : {&experiment.image(), &experiment.other()})
        array->fill([](core::Index) { return 1 + 3 * 0x1p-12; });
      experiment.run(job.target);
      EXPECT_NEAR(experiment.output().get({}) / static_cast<double>(experiment.terms()), 1 + 0x1p-9, 0x1p-14);
    }
  }
}

// Each tensor has a layout of its own, and some axes have gaps, most of which keep the alignment.
void draw_views(core::Problem& problem, std::mt19937_64& random) {
  core::Problem viewed = problem;
  viewed.layout = core::Layout::strided;
  for (const core::Tensor tensor : tensors_of(problem)) {
    const core::View view = view_of(problem, tensor);
    core::Index pitch = 1;
    for (const int axis : random() % 3 == 0 ? std::array{4, 3, 2, 1, 0} : std::array{1, 4, 3, 2, 0}) {
      (viewed.*strides_member(tensor))[axis] = view.sizes[axis] > 1 ? pitch : 0;
      pitch *= std::max<core::Index>(view.sizes[axis], 1);
      if (random() % 3 == 0) pitch = core::round_up(pitch + 1, random() % 4 == 0 ? 1 : 8);
    }
  }
  problem = viewed;
}

TEST(GemmTma, RandomProblems) {
  std::mt19937_64 random(7);
  std::vector<Job> jobs;
  for (int found = 0; found < (has_hopper() ? 200 : 24);) {
    core::Problem problem = random_problem(random);
    problem.groups = 1;
    problem.align = 16;
    problem.layout = random() % 3 == 0 ? core::Layout::first : core::Layout::last;
    problem.x_strides = problem.w_strides = problem.y_strides = {};
    for (core::Index* channels : {&problem.c, &problem.k}) *channels = 48 + 4 * static_cast<core::Index>(random() % 36);
    try {
      validate(problem);
      if (found % 2 == 1) draw_views(problem, random);
    } catch (const core::Error&) {
      continue;
    }
    if (flops(problem) > 1e8) continue;
    if (const auto config = any_candidate(problem, on_emulator("gemm_tma", 90, 2), random)) {
      jobs.push_back({problem, has_hopper() ? on_gpu(to_text(*config)) : on_emulator(to_text(*config), 90, 2)});
      ++found;
    }
  }
  compile_ahead(jobs);
  for (const Job& job : jobs) expect_right(job);
}

}  // namespace
}  // namespace haloconv::testing
