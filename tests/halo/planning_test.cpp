// Properties of the halo families' plans, which need neither a GPU nor a compile.
#include <gtest/gtest.h>

#include "core/problem_text.hpp"
#include "cuda/families/halo/forward_design.hpp"
#include "halo/layers.hpp"

namespace haloconv::testing {
namespace {

const Target kH100 = on_emulator({}, 90, 132);

std::vector<core::Problem> random_problems() {
  std::mt19937_64 random(7);
  std::vector<core::Problem> problems(600);
  for (std::size_t i = 0; i < problems.size(); ++i) problems[i] = random_dense_problem(random, i % 2 == 0 ? 1e8 : 1e13);
  return problems;
}

TEST(HaloPlans, ServeEveryDenseProblemButTheWeightGradientInTf32) {
  for (const core::Problem& problem : random_problems()) {
    const bool served = problem.dtype != core::DType::tf32 || problem.pass != core::Pass::weight_gradient;
    EXPECT_EQ(!halo_configs(problem, kH100).empty(), served) << to_text(problem);
  }
}

TEST(HaloPlans, StageOnlyTheChannelsFirstRowsThatAreNotAligned) {
  const auto is_staged = [](const std::string& rest) {
    const core::Problem problem = core::parse_problem("n=8 c=64 k=256 filter=1 dtype=f16 " + rest);
    const auto knobs = cuda::halo::ForwardKnobs::from(choice_for(problem, on_emulator("halo", 90, 132)).config);
    const cuda::halo::Layer layer(cuda::halo::reshaped(lower(problem)));
    return design_forward(layer, kH100.emulated, knobs).value().shape.output.staged_channels > 0;
  };
  EXPECT_TRUE(is_staged("input=201x99"));
  EXPECT_TRUE(is_staged("input=202x99"));
  EXPECT_FALSE(is_staged("input=200x99"));
  EXPECT_FALSE(is_staged("input=201x99 layout=last"));
}

TEST(HaloPlans, FitTheCardAndBoundTheirScratch) {
  std::mt19937_64 random(8);
  for (core::Problem problem : random_problems()) {
    if (random() % 2 == 0) problem = with_random_options(random, problem);
    const std::vector<core::Config> configs = halo_configs(problem, kH100);
    if (configs.empty()) continue;
    for (const core::Config& config : {configs.front(), configs.back()}) {
      const cuda::Recipe recipe = choice_for(problem, on_emulator(to_text(config), 90, 132)).recipe;
      // Passes of their own hold a whole tensor.
      const bool is_direct = !config.knobs.contains("unfused") || config["unfused"] == 0;
      EXPECT_TRUE(!is_direct || recipe.scratch_bytes <= 32 << 20) << to_text(problem);
      for (const cuda::Launch& launch : recipe.launches) {
        EXPECT_LE(launch.shared_bytes, kH100.emulated.shared_bytes) << to_text(problem);
        EXPECT_LE(launch.threads, 1024) << to_text(problem);
      }
    }
  }
}

// Folded columns past 32 bits, and a slice of the filter past 64.
TEST(HaloPlans, LeaveToOthersWhatTheirIntegersCannotHold) {
  for (const char* line : {"n=1 c=16 k=64 input=33554434x8x16 filter=33554433x1x1 dtype=f16 layout=last",
                           "n=1 c=16 k=2 input=64 filter=1 dtype=f16 x_strides=1024x64x1 y_strides=128x64x1 "
                           "w_strides=288230376151711744x1x1"}) {
    EXPECT_TRUE(halo_configs(core::parse_problem(line), kH100).empty()) << line;
  }
}

TEST(HaloPlans, RespectAWorkspaceLimit) {
  const core::Problem problem = core::parse_problem("n=2 c=64 k=64 input=32x32x32 filter=3 pad=1 dtype=f16 passes=w");
  const plan::Choice free = plan::choose(problem, kH100.emulated);
  ASSERT_EQ(free.config.family, "halo_wgrad");
  for (const std::uint64_t limit : {free.workspace_bytes - 1, core::Index{0}}) {
    EXPECT_LE(plan::choose(problem, kH100.emulated, {.workspace_limit = limit}).workspace_bytes, limit);
  }
}

}  // namespace
}  // namespace haloconv::testing
