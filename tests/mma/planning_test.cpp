// What the planner makes of dense layers on each card.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <set>

#include "core/problem_text.hpp"
#include "plan/choice.hpp"

namespace haloconv {
namespace {

constexpr const char* kLayers[] = {
    "n=2 c=32 k=32 input=128x128x128 filter=3 pad=1",
    "n=1 c=4096 k=4096 input=4x7x7 filter=3 pad=1",
    "n=256 c=256 k=256 input=64x64x64 filter=3 pad=1",
    "n=1 c=64 k=32 input=362x370x251 filter=3 pad=1",
    "n=16 c=3 k=64 input=16x112x112 filter=3x7x7 stride=1x2x2 pad=1x3x3",
    "n=4096 c=3 k=1280 input=2x14x14 filter=2x14x14 stride=2x14x14",
    "n=8 c=921 k=1 input=33x33 filter=31 dilation=1 pad=15",
    "n=8 c=512 k=512 input=64x64 filter=3 dilation=36 pad=36",
    "n=16 c=1000 k=1 input=100 filter=10000 stride=1000 transposed=1",
    "n=70000 c=1 k=1 input=1 filter=1",
};

void expect_within_the_card(const core::Problem& problem, const core::Gpu& gpu) {
  SCOPED_TRACE(fmt::format("{} on sm_{}", to_text(problem), gpu.arch));
  // Fewer channels leave most of a product empty, and may be faster on the ordinary cores.
  if (std::min(problem.c, problem.k) >= 16) {
    EXPECT_TRUE(plan::choose(problem, gpu).tensor_cores);
  }
  const char* const family = problem.pass == core::Pass::weight_gradient ? "mma_wgrad" : "mma";
  const plan::Choice choice = plan::choose(problem, gpu, {.config = family});
  EXPECT_TRUE(choice.tensor_cores);
  const bool copies_an_image = choice.config.knobs.find("unfused").value_or(0) != 0;
  EXPECT_LE(choice.recipe.scratch_bytes, (64 + (copies_an_image ? 160 : 0)) << 20);
  for (const cuda::Launch& launch : choice.recipe.launches) EXPECT_LE(launch.shared_bytes, gpu.shared_bytes);
}

TEST(MmaPlanning, DenseLayersGetTensorCoresOnEveryCardThatHasThem) {
  for (const char* layer : kLayers) {
    for (const char* rest :
         {"dtype=f16 layout=first", "dtype=f16 layout=last", "dtype=bf16", "dtype=tf32 layout=last"}) {
      for (const core::Problem& problem : core::parse_layer(fmt::format("{} {}", layer, rest)).passes) {
        for (const char* arch : {"sm_80", "sm_86", "sm_100", "sm_120"}) {
          expect_within_the_card(problem, core::typical_gpu(arch));
        }
        if (problem.dtype == core::DType::f16) expect_within_the_card(problem, core::typical_gpu("sm_75"));
      }
    }
  }
}

TEST(MmaPlanning, TypesThatACardLacksGoToTheOrdinaryCores) {
  for (const auto& [arch, type] : {std::pair{"sm_70", "f16"}, {"sm_75", "bf16"}, {"sm_75", "tf32"}, {"sm_80", "f32"}}) {
    for (const core::Problem& problem : core::parse_layer(fmt::format("{} dtype={}", kLayers[0], type)).passes) {
      EXPECT_FALSE(plan::choose(problem, core::typical_gpu(arch)).tensor_cores) << type << " on " << arch;
    }
  }
}

// An RTX card's products are slow enough to hide the transforms.
TEST(MmaPlanning, WinogradOnlyInFastMath) {
  for (const bool fast : {false, true}) {
    const auto line = fmt::format("n=1 c=128 k=128 input=256x256 filter=3 pad=1 dtype=f16 layout=last math={} passes=f",
                                  fast ? "fast" : "strict");
    const plan::Choice choice = plan::choose(core::parse_problem(line), core::typical_gpu("sm_86"));
    EXPECT_EQ(choice.config.knobs.contains("winograd"), fast);
  }
}

// On an H100, gemm_wgmma's gathers take twice as long for this layer when its channels are last.
TEST(MmaPlanning, HopperUsesItForTf32WeightGradients) {
  const core::Problem last = core::parse_problem(fmt::format("{} dtype=tf32 layout=last passes=w", kLayers[0]));
  EXPECT_EQ(plan::choose(last, core::typical_gpu("sm_90")).config.family, "mma_wgrad");
  expect_within_the_card(core::parse_problem(fmt::format("{} dtype=tf32 passes=w", kLayers[0])),
                         core::typical_gpu("sm_90"));
}

TEST(MmaPlanning, SmallLayersShareAHandfulOfKernels) {
  std::set<std::string> kernels;
  for (int i = 0; i < 60; ++i) {
    const auto layer = fmt::format("n=2 c={} k={} input={}x{} filter={} stride={} pad=1 dtype=f16", 1 + 7 * i % 40,
                                   1 + 11 * i % 37, 5 + i % 13, 5 + i % 17, 1 + i % 5, 1 + i % 2);
    for (const core::Problem& problem : core::parse_layer(layer).passes) {
      kernels.insert(plan::choose(problem, core::typical_gpu("sm_80")).recipe.launches.front().kernel.source());
    }
  }
  EXPECT_LE(kernels.size(), 12U);
}

}  // namespace
}  // namespace haloconv
