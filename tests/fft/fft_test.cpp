// The fft family, on the emulator and on a GPU where there is one.
#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "core/problem_text.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

std::vector<core::Problem> passes_of(std::string_view layer) {
  return core::parse_layer(fmt::format("{} math=fast", layer)).passes;
}

void expect_right(std::string_view layer, int arch = 90) {
  std::vector<Job> jobs;
  for (const core::Problem& problem : passes_of(layer)) {
    jobs.push_back({problem, on_emulator("fft", arch)});
    if (has_gpu()) jobs.push_back({problem, on_gpu("fft")});
  }
  compile_ahead(jobs);
  for (const Job& job : jobs) {
    EXPECT_TRUE(is_exact(job.problem, job.target, {.alpha = 2, .beta = -1}));
    EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target, 2));
  }
}

TEST(Fft, CausalDepthwiseLines) {
  expect_right("n=2 c=3 k=3 groups=3 input=2500 filter=300 pad=299 pad_end=0 bias=1 dtype=bf16");
}

TEST(Fft, DensePicturesChannelsLast) {
  expect_right("n=2 c=4 k=6 groups=2 input=30x50 filter=9x11 pad=3 bias=1 dtype=f32 layout=last");
}

TEST(Fft, TransposedVolumes) {
  expect_right("n=1 c=1 k=2 input=14x9x30 filter=4x4x5 pad=1 transposed=1 bias=1 dtype=f32 passes=fw", 70);
}

TEST(Fft, TilesLargerThanABlock) {
  expect_right("n=2 c=1 k=2 input=17000 filter=16500 pad=40 dtype=f32 passes=fw");
  expect_right("n=1 c=2 k=1 input=19x18x36 filter=17x17x33 pad=1 dtype=f16 passes=f", 75);
}

TEST(Fft, IsChosenForLongFiltersInFastMathOnly) {
  const auto family = [](const std::string& rest) {
    const core::Problem problem = core::parse_problem("n=8 c=768 k=768 groups=768 input=4096 dtype=bf16 " + rest);
    return plan::choose(problem, core::typical_gpu("sm_90")).config.family;
  };
  EXPECT_EQ(family("filter=1024 math=fast"), "fft");
  EXPECT_NE(family("filter=1024"), "fft");
  EXPECT_NE(family("filter=7 math=fast"), "fft");
}

TEST(Fft, SlabsBoundTheWorkspace) {
  for (const char* layer : {"n=16 c=4096 k=4096 groups=4096 input=32768 filter=32768 pad=32767 pad_end=0",
                            "n=64 c=1 k=1 input=9600000 filter=48000", "n=4 c=64 k=64 input=64000 filter=1024",
                            "n=2 c=1 k=1 input=512x512x512 filter=31"}) {
    for (const core::Problem& problem : passes_of(fmt::format("{} dtype=f32", layer))) {
      for (const char* arch : {"sm_75", "sm_90"}) {
        EXPECT_LE(plan::choose(problem, core::typical_gpu(arch), {.config = "fft"}).workspace_bytes, 256 << 20);
      }
    }
  }
}

// A small card takes small slabs.
TEST(Fft, SlabsJoinUp) {
  for (const char* layer : {"n=1 c=40 k=80 groups=40 input=200 filter=70 bias=1 dtype=f32 passes=fw",
                            "n=3 c=2 k=2 input=12000 filter=70 bias=1 dtype=f32 passes=fw"}) {
    for (const core::Problem& problem : passes_of(layer)) {
      Target target = on_emulator("fft:columns=1024", 90, 1);
      target.emulated.memory_bytes = 16 << 20;
      const std::vector<cuda::Launch> launches = choice_for(problem, target).recipe.launches;
      EXPECT_GT(std::ranges::count(launches, "fft::Multiply", [](const cuda::Launch& one) { return one.kernel.name; }),
                1);
      EXPECT_TRUE(is_exact(problem, target, {.alpha = 2, .beta = -1}));
    }
  }
}

}  // namespace
}  // namespace haloconv::testing
