// A filter whose packed copy would not fit the workspace is packed and used a slice at a time.
#include <gtest/gtest.h>

#include <algorithm>

#include "core/problem_text.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

std::size_t launches_that_pack(const cuda::Recipe& recipe) {
  return std::ranges::count_if(recipe.launches,
                               [](const cuda::Launch& launch) { return launch.kernel.header.starts_with("packing/"); });
}

// Its workspace holds so much of the filter.
Target small_card(const core::Problem& problem, const char* config, int arch, double share) {
  Target target = on_emulator(config, arch);
  const core::Index bytes = view_of(problem, core::Tensor::w).elements() * size_of(dtype_of(problem, core::Tensor::w));
  target.emulated.memory_bytes = static_cast<core::Index>(8 * share * bytes);
  return target;
}

TEST(FilterSlices, AreExactOnTheEmulator) {
  std::vector<Job> jobs;
  for (const char* layer : {"n=2 c=32 k=136 input=4x5 filter=3 pad=1 bias=1 dtype=f16 residual=1 activation=relu",
                            "c=96 k=32 input=3x4 filter=3 stride=2 pad=1 dtype=tf32 layout=last passes=d",
                            "c=16 k=96 input=9 filter=9 stride=2 transposed=1 bias=1 dtype=bf16",
                            "c=112 k=119 groups=7 input=11 filter=9 bias=1 dtype=f16 layout=last",
                            "c=160 k=32 groups=2 input=11 filter=9 dtype=f16 passes=d",
                            "c=32 k=128 input=4x4 filter=3 pad=1 bias=1 dtype=bf16 layout=last fp8=channel",
                            "c=32 k=128 input=3x4 filter=3 pad=1 dtype=f16 upsample=2 pad_mode=reflect moments=1"}) {
    const core::Problem problem = core::parse_problem(layer);
    jobs.push_back({problem, small_card(problem, "halo", 90, 0.95)});
    jobs.push_back({problem, small_card(problem, "mma", 89, 0.95)});
  }
  compile_ahead(jobs);
  for (const auto& [problem, target] : jobs) {
    SCOPED_TRACE(to_text(problem) + " with " + target.config);
    const cuda::Recipe recipe = choice_for(problem, target).recipe;
    EXPECT_GT(launches_that_pack(recipe), 1U);
    EXPECT_EQ(recipe.prepacked_bytes(), 0);
    EXPECT_TRUE(is_exact(problem, target, {.alpha = 2, .beta = problem.on_output.residual ? 0. : -1.}));
  }
}

TEST(FilterSlices, KeepEveryConfigWithinTheWorkspace) {
  for (const char* size : {"c=3072 k=3072 input=4x8x8 filter=3 pad=1 dtype=bf16 math=fast",
                           "c=2048 k=2048 input=12x60x104 filter=3 pad=1 dtype=tf32",
                           "c=512 k=4096 input=22x22 filter=7 pad=3 dtype=tf32 layout=last",
                           "c=1 k=4100 input=400000 filter=4095 stride=7 dtype=f16",
                           "c=8192 k=8192 groups=8 input=8x8x8 filter=3 pad=1 dtype=f16"}) {
    for (const char* rest : {"", "passes=d", "pad_mode=replicate scaling=sample moments=1", "upsample=2 passes=d"}) {
      const core::Problem problem = core::parse_problem(std::string(size) + " " + rest);
      for (const core::Gpu& gpu : {core::typical_gpu("sm_80"), core::typical_gpu("sm_90")}) {
        for (const plan::Verdict& verdict : plan::choose(problem, gpu).verdicts) {
          for (const core::Config& config : verdict.candidates.configs) {
            ASSERT_LE(plan::choice_of(problem, gpu, config).workspace_bytes, 256 << 20)
                << to_text(problem) << " on " << gpu.name << " with " << to_text(config);
          }
        }
      }
    }
  }
}

TEST(FilterSlices, AreExactOnAGpu) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  for (const core::Problem& problem :
       core::parse_layer("c=2048 k=2560 input=2x4x4 filter=3 pad=1 bias=1 dtype=f16", "fd").passes) {
    EXPECT_GT(launches_that_pack(choice_for(problem, on_gpu("mma")).recipe), 1U);
    EXPECT_TRUE(is_exact(problem, on_gpu("mma")));
  }
}

}  // namespace
}  // namespace haloconv::testing
