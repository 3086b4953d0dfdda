// Fused problems on every target, whether a kernel fuses a step or a pass of its own runs it.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "cases/cases.hpp"
#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

// The halo kernels can fuse all of its forward pass.
constexpr const char* kEveryStep =
    "n=2 c=32 k=8 input=2x2x5 filter=3 pad=1 bias=1 dtype=f16 layout=last scaling=sample input_activation=relu "
    "upsample=1x2x2 join_channels=16 pad_mode=replicate/reflect/circular residual=1 activation=leaky_relu slope=0.25 "
    "moments=1";

constexpr const char* kAwkwardLayers[] = {
    // A causal cache, with other padding at each end, in channels that fill no vector.
    "n=2 c=5 k=3 input=3x4x7 filter=3 pad=1x2x1 pad_end=0x1x3 dtype=f32 join_depth=2 pad_mode=replicate/zeros/circular "
    "pad_mode_end=zeros/reflect/replicate scaling=channel input_activation=silu activation=gelu moments=1",
    // The join lies within a group, and the layer is transposed.
    "n=2 c=6 k=4 groups=2 input=5 filter=3 stride=2 transposed=1 bias=1 dtype=f32 layout=last align=4 upsample=3 "
    "join_channels=5 residual=1 passes=fdwb",
    // Views with gaps; x2 lies otherwise than x, and the padding wraps all the way round.
    "n=2 c=5 k=3 input=4 filter=2 pad=4 dtype=f32 join_channels=2 pad_mode=circular residual=1 x_strides=40x1x5 "
    "x2_strides=30x9x2 y_strides=90x25x2",
    "n=0 c=5 k=3 input=4 filter=3 pad=1 dtype=f32 join_depth=2 pad_mode=reflect residual=1 moments=1",
};

std::vector<core::Problem> random_problems(int count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<core::Problem> problems(count);
  for (core::Problem& problem : problems) problem = random_fused_problem(random);
  return problems;
}

// The first config of each route that the library's own choice of family offers.
std::vector<Job> each_route(const core::Problem& problem, const Target& free) {
  const plan::Choice choice = choice_for(problem, free);
  std::vector<Job> jobs;
  std::set<core::Index> routes;
  for (const plan::Verdict& verdict : choice.verdicts) {
    if (verdict.family != choice.config.family) continue;
    for (const core::Config& config : verdict.candidates.configs) {
      if (!routes.insert(config.knobs.contains("unfused") ? config["unfused"] : 0).second) continue;
      jobs.push_back({problem, free});
      jobs.back().target.config = to_text(config);
    }
  }
  return jobs;
}

void expect_right(const std::vector<Job>& jobs) {
  ASSERT_FALSE(jobs.empty());
  compile_ahead(jobs);
  std::uint64_t seed = 0;
  for (const auto& [problem, target] : jobs) {
    ++seed;
    EXPECT_TRUE(is_exact(problem, target, {.seed = seed}));
    EXPECT_TRUE(is_exact(problem, target, {.seed = seed + 1, .alpha = 0.5, .beta = -2, .prepack = true}));
    EXPECT_TRUE(confines_nan(problem, target, seed));
  }
}

class Fusions : public ::testing::TestWithParam<Kind> {
 protected:
  void SetUp() override {
    if (GetParam() == Kind::gpu && !has_gpu()) GTEST_SKIP() << "needs a GPU";
  }
  static Target target() { return target_of(GetParam()); }
};

TEST_P(Fusions, EveryStepOnEveryRoute) {
  std::vector<Job> jobs;
  for (const core::Problem& problem : core::parse_layer(kEveryStep).passes) {
    const std::vector<Job> routes = each_route(problem, target());
    jobs.insert(jobs.end(), routes.begin(), routes.end());
    if (GetParam() != Kind::emulator || problem.pass != core::Pass::forward) continue;
    EXPECT_EQ(routes.size(), 4U) << "each side of the convolution may be fused or not";
  }
  expect_right(jobs);
  for (const Job& job : jobs) EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target));
}

TEST_P(Fusions, ANormOverChannelsOnEveryRoute) {
  std::vector<Job> jobs;
  for (const char* layer :
       {"n=2 c=16 k=40 input=3x9x10 filter=3 pad=1 bias=1 dtype=bf16 layout=last norm=l2 eps=1e-12 factor=6 "
        "activation=silu",
        "n=2 c=16 k=21 input=9x16 filter=3 pad=1 transposed=1 stride=2 dtype=tf32 norm=rms eps=1e-5"}) {
    const std::vector<Job> routes = each_route(core::parse_problem(std::string(layer) + " passes=f"), target());
    if (GetParam() == Kind::emulator) {
      EXPECT_EQ(routes.size(), 2U) << "the norm may be fused or not";
    }
    jobs.insert(jobs.end(), routes.begin(), routes.end());
  }
  expect_right(jobs);
  for (const Job& job : jobs) EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target));
}

TEST_P(Fusions, AGradientsSumsOnEveryRoute) {
  std::vector<Job> jobs;
  for (const char* layer :
       {"n=3 c=40 k=16 input=3x9x10 filter=3 pad=1 dtype=f16 layout=last input_activation=leaky_relu",
        "n=2 c=21 k=16 input=18x32 filter=3 pad=1 stride=2 dtype=bf16 input_activation=silu"}) {
    const std::vector<Job> routes =
        each_route(core::parse_problem(std::string(layer) + " scaling=sample sums=1 passes=d"), target());
    if (GetParam() == Kind::emulator) {
      EXPECT_EQ(routes.size(), 2U) << "the sums may be fused or not";
    }
    jobs.insert(jobs.end(), routes.begin(), routes.end());
  }
  expect_right(jobs);
  for (const Job& job : jobs) EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target));
}

TEST_P(Fusions, AwkwardLayers) {
  std::vector<Job> jobs;
  for (const char* layer : kAwkwardLayers) {
    for (const core::Problem& problem : core::parse_layer(layer).passes) jobs.push_back({problem, target()});
  }
  expect_right(jobs);
}

TEST_P(Fusions, RandomProblems) {
  // Off the CPU, each costs several compiles.
  const int count = GetParam() == Kind::cpu ? 150 : GetParam() == Kind::gpu ? 60 : 10;
  std::vector<Job> jobs;
  for (const core::Problem& problem : random_problems(count, static_cast<int>(GetParam()))) {
    jobs.push_back({problem, target()});
  }
  expect_right(jobs);
}

INSTANTIATE_TEST_SUITE_P(On, Fusions, ::testing::Values(Kind::cpu, Kind::emulator, Kind::gpu),
                         [](const auto& test) { return name_of(test.param); });

TEST(FusedPlans, TheSharedEpilogueAddsTheResidualAndActivates) {
  const std::string steps = " bias=1 residual=1 activation=leaky_relu slope=0.25 passes=f";
  const std::string whole = "n=2 c=16 k=20 input=9x10 filter=3 pad=1 dtype=f16" + steps;
  const std::string phases = "n=2 c=16 k=20 input=41 filter=3 stride=2 transposed=1 dtype=f16 layout=last" + steps;
  const std::string split = "n=1 c=600 k=12 input=4x8 filter=3 pad=1 dtype=f16" + steps;
  std::vector<Job> jobs;
  for (const auto& [family, arch] : {std::pair{"mma:warp_rows=2,unfused=0", 80}, {"gemm:lane_rows=4,unfused=0", 61}}) {
    for (const std::string& line : {whole, phases, split}) {
      const Job job{core::parse_problem(line), on_emulator(family, arch, line == split ? 40 : 3)};
      EXPECT_EQ(choice_for(job.problem, job.target).config["splits"] > 1, line == split) << family << " " << line;
      jobs.push_back(job);
      if (has_gpu()) jobs.push_back({job.problem, on_gpu(family)});
    }
  }
  expect_right(jobs);
}

TEST(FusedPlans, FastMathCopiesAChannelsFirstImageForTheCopyEngine) {
  std::vector<Job> jobs;
  for (const core::Problem& problem :
       core::parse_layer("n=2 c=12 k=12 input=3x5x10 filter=3 pad=1 dtype=f16 math=fast", "fd").passes) {
    jobs.push_back({problem, on_emulator("halo:unfused=1")});
    if (has_gpu()) jobs.push_back({problem, on_gpu(choice_for(problem, on_gpu()).config.family + ":unfused=1")});
  }
  expect_right(jobs);
}

// Most convolutions that start early wait only for their packed filter, and read their image at once.
TEST(FusedPlans, NoLaunchOvertakesAnAssembly) {
  int followers = 0;
  for (const core::Problem& problem : random_problems(150, 5)) {
    for (const Job& job : each_route(problem, on_emulator({}, 90, 132))) {
      bool follows_assembly = false, is_first = true;
      for (const cuda::Launch& launch : choice_for(problem, job.target).recipe.launches) {
        if (core::product(launch.grid) == 0) continue;
        followers += follows_assembly ? 1 : 0;
        const bool assembles = launch.kernel.name == "fusion::Assemble";
        // Assemblies run beside each other and the packing, but not beside the slab before them.
        const bool may_start_early = assembles          ? follows_assembly || is_first
                                     : follows_assembly ? launch.waits_first
                                                        : !launch.kernel.name.starts_with("fusion::");
        EXPECT_TRUE(may_start_early || !launch.starts_early) << to_text(problem) << job.target.config;
        follows_assembly = assembles;
        is_first = false;
      }
    }
  }
  EXPECT_GT(followers, 50);
}

TEST(FusedPlans, KeepTheWorkspaceLimitOrSayWhatWouldDo) {
  int refusals = 0;
  for (const plan::Device& device : {plan::Device(core::this_cpu()), plan::Device(core::typical_gpu("sm_90"))}) {
    for (const core::Problem& problem : random_problems(100, 6)) {
      try {
        EXPECT_EQ(plan::choose(problem, device, {.workspace_limit = 0}).workspace_bytes, 0) << to_text(problem);
      } catch (const core::Error& error) {
        ++refusals;
        const std::string message = error.what(), before = "it needs ";
        EXPECT_EQ(error.failure(), core::Failure::invalid_argument);
        ASSERT_THAT(message, ::testing::ContainsRegex("^workspace_limit .*it needs [0-9]+ bytes"));
        const core::Index needed = std::stoll(message.substr(message.find(before) + before.size()));
        EXPECT_LE(
            plan::choose(problem, device, {.workspace_limit = static_cast<std::uint64_t>(needed)}).workspace_bytes,
            needed);
      }
    }
  }
  EXPECT_GT(refusals, 0);
}

}  // namespace
}  // namespace haloconv::testing
