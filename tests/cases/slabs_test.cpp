// A card with little memory assembles a fused input, or its gradient, a slab at a time.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "core/problem_text.hpp"
#include "plan/routes.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

using Choices = std::initializer_list<const char*>;

std::string drawn(std::mt19937_64& random, std::initializer_list<Choices> all) {
  std::string layer;
  for (const Choices& choices : all) layer.append(" ").append(choices.begin()[random() % choices.size()]);
  return layer;
}

// Its slabs hold so much of the assembled tensor.
Target small_card(const core::Problem& problem, int arch, double share) {
  const core::Index elements = problem.n * problem.c * core::product(core::assembled_size(problem));
  Target target = on_emulator("", arch);
  target.emulated.memory_bytes = static_cast<core::Index>(64 * share * core::size_of(problem.dtype) * elements);
  return target;
}

// Each family's configs that run in slabs.
std::vector<std::vector<core::Config>> configs_in_slabs(const core::Problem& problem, const core::Gpu& gpu) {
  const plan::Routes routes(problem, gpu);
  const auto is_whole = [&](const core::Config& config) {
    const auto name = std::ranges::find(routes.names, config.knobs.find(plan::kRouteKnob).value_or(0));
    return !routes.slabs.at(name - routes.names.begin());
  };
  std::vector<std::vector<core::Config>> families;
  for (plan::Verdict& verdict : plan::choose(problem, gpu).verdicts) {
    std::erase_if(verdict.candidates.configs, is_whole);
    if (!verdict.candidates.configs.empty()) families.push_back(verdict.candidates.configs);
  }
  return families;
}

TEST(FusedSlabs, EveryFamilyJoinsThemUpOnTheEmulator) {
  constexpr const char* kEveryStep =
      "n=2 c=32 k=16 input=3x20x9 filter=3 pad=1 bias=1 dtype=f16 layout=last scaling=sample input_activation=relu "
      "upsample=2x2x1 join_channels=16 pad_mode=replicate/reflect/circular residual=1 activation=relu";
  for (const char* layer :
       {kEveryStep,
        "n=1 c=16 k=16 input=9x70x8 filter=3 stride=2 pad=0x1x1 dtype=bf16 join_depth=2 residual=1 moments=1",
        "n=5 c=8 k=8 groups=8 input=30x16 filter=3 stride=2 transposed=1 dtype=f32 scaling=sample",
        "c=16 k=16 input=3x30x8 filter=3 pad=1 dtype=f16 upsample=1x2x1 join_depth=1 pad_mode=reflect passes=d",
        "c=16 k=8 input=4x50x9 filter=3 pad=1 dtype=f16 pad_mode=replicate passes=w",
        "c=4 k=4 groups=4 input=3000 filter=65 pad=32 dtype=f16 math=fast pad_mode=reflect passes=w"}) {
    const core::Problem problem = core::parse_problem(layer);
    std::vector<Job> jobs;
    for (const int arch : {80, 90}) {
      Target target = small_card(problem, arch, 0.7);
      for (const std::vector<core::Config>& configs : configs_in_slabs(problem, target.emulated)) {
        target.config = to_text(configs[0]);
        if (arch == 90 || configs[0].family.starts_with("mma")) jobs.push_back({problem, target});
      }
    }
    EXPECT_GT(jobs.size(), 1) << layer;
    compile_ahead(jobs);
    for (const Job& job : jobs) {
      EXPECT_TRUE(
          is_exact(problem, job.target, {.alpha = 2, .beta = problem.on_output.residual ? 0. : -1., .prepack = true}));
      // Small integers would not show that each slab rounds the sum.
      if (problem.pass == core::Pass::weight_gradient) {
        EXPECT_TRUE(is_accurate_and_repeatable(problem, job.target));
      }
    }
  }
}

TEST(FusedSlabs, ALastOneMayHaveFewerTilesThanTheFirstHasSplits) {
  const core::Problem problem =
      core::parse_problem("c=16 k=3 input=65x17 filter=1 pad=1 pad_mode=reflect dtype=tf32 passes=w");
  for (const double share : {0.4, 0.7}) {
    Target target = small_card(problem, 80, share);
    target.config = "mma_wgrad:columns=128,splits=3";
    EXPECT_TRUE(is_exact(problem, target));
  }
}

TEST(FusedSlabs, OfGradientsAreExactOnAGpu) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  const char* layer = "c=32 k=16 input=40x150x130 filter=3 pad=1 upsample=1x2x2 pad_mode=reflect dtype=f16";
  const std::vector<core::Problem> passes = core::parse_layer(layer, "dw").passes;
  EXPECT_TRUE(is_exact(passes[0], on_gpu()));
  EXPECT_TRUE(is_exact(passes[1], on_gpu("mma_wgrad")));
}

core::Problem random_problem_to_cut(std::mt19937_64& random) {
  std::string layer = drawn(
      random, {{"c=16 k=16", "c=16 k=3", "c=16 k=16 groups=16"},
               {"n=3 input=5x37x8", "input=11x50x5", "n=2 input=70x9", "input=1100", "n=9 input=7x9", "input=65x17"},
               {"filter=3", "filter=2", "filter=1", "filter=3 dilation=2"},
               {"", "", "stride=2", "stride=3"},
               {"dtype=f16", "dtype=bf16 math=fast", "dtype=tf32", "dtype=f32"},
               {"layout=first", "layout=last"},
               {"", "residual=1 bias=1", "residual=1 moments=1", "passes=d", "passes=d", "passes=w", "passes=w"}});
  layer +=
      random() % 4 == 0
          ? drawn(random, {{"transposed=1"}, {"scaling=sample", "upsample=3", "join_channels=8"}})
          : drawn(random, {{"pad=1", "pad=2 pad_end=0", "pad=0 pad_end=3"},
                           {"pad_mode=reflect upsample=2", "pad_mode=circular join_depth=2", "upsample=2 join_depth=1",
                            "pad_mode=reflect", "pad_mode=replicate join_channels=8 scaling=sample"}});
  return core::parse_problem(layer);
}

TEST(FusedSlabs, RandomProblemsAreExactOnTheEmulator) {
  std::mt19937_64 random(GTEST_FLAG_GET(random_seed));
  std::vector<Job> jobs;
  while (jobs.size() < 8) {
    const core::Problem problem = random_problem_to_cut(random);
    Target target = small_card(problem, random() % 4 == 0 ? 80 : 90, random() % 2 == 0 ? 0.7 : 0.4);
    const auto families = configs_in_slabs(problem, target.emulated);
    if (families.empty()) continue;
    const std::vector<core::Config>& configs = families[random() % families.size()];
    target.config = to_text(configs[random() % configs.size()]);
    jobs.push_back({problem, target});
  }
  compile_ahead(jobs);
  for (const Job& job : jobs) EXPECT_TRUE(is_exact(job.problem, job.target, {.alpha = 2}));
}

// A config is chosen for the first slab, but the others have other sizes and padding.
TEST(FusedSlabs, EveryConfigServesAllOfThem) {
  std::mt19937_64 random(GTEST_FLAG_GET(random_seed));
  for (int trial = 0; trial < 300; ++trial) {
    const core::Problem problem = random_problem_to_cut(random);
    const core::Gpu gpu = small_card(problem, 90, 0.1 * static_cast<double>(2 + random() % 8)).emulated;
    for (const std::vector<core::Config>& configs : configs_in_slabs(problem, gpu)) {
      for (const core::Config& config : configs)
        ASSERT_NO_THROW(plan::choice_of(problem, gpu, config)) << to_text(problem) << " with " << to_text(config);
    }
  }
}

TEST(FusedSlabs, KeepEveryPassWithinTheWorkspace) {
  std::mt19937_64 random(GTEST_FLAG_GET(random_seed));
  for (int trial = 0; trial < 200; ++trial) {
    const std::string layer = drawn(
        random, {{"pad=1 filter=3"},
                 {"c=192 k=96", "c=96 k=3", "c=128 k=128 groups=128", "c=256 k=256 groups=8", "c=3 k=96", "c=130 k=70",
                  "c=512 k=512"},
                 {"input=5x480x832", "n=4 input=1024x1001", "n=2 input=161x160x128", "input=2048x2048 stride=2",
                  "input=2000003"},
                 {"dtype=bf16", "dtype=f16 math=fast", "dtype=tf32", "dtype=f32"},
                 {"layout=first", "layout=last"},
                 {"pad_mode=replicate", "upsample=2", "join_depth=2 scaling=sample", "transposed=1 scaling=channel"},
                 {"", "residual=1", "moments=1", "passes=d", "passes=d", "passes=w", "passes=w"}});
    const core::Problem problem = core::parse_problem(layer);
    const core::Gpu gpu = core::typical_gpu(drawn(random, {{"sm_75", "sm_80", "sm_90"}}).substr(1));
    for (const plan::Verdict& verdict : plan::choose(problem, gpu).verdicts) {
      for (const core::Config& config : verdict.candidates.configs) {
        SCOPED_TRACE(layer + " on " + gpu.name + " with " + to_text(config));
        ASSERT_LE(plan::choice_of(problem, gpu, config).workspace_bytes, 256 << 20);
      }
    }
  }
}

}  // namespace
}  // namespace haloconv::testing
