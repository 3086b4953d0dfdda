#include <fmt/core.h>

#include <algorithm>

#include "core/problem_text.hpp"
#include "plan/advice.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

// Any pass, type, layout and padding, with a filter of 64 taps or more.
std::string random_long_layer(std::mt19937_64& random) {
  const auto from = [&](int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); };
  const int rank = from(1, 3), least_taps = std::array{64, 8, 4}[rank - 1], groups = from(1, 3);
  const auto axes = [&](int least, int most) {
    std::string text = std::to_string(from(least, most));
    for (int axis = 1; axis < rank; ++axis) text += fmt::format("x{}", from(least, most));
    return text;
  };
  const std::string input = axes(least_taps + 3, 4 * least_taps), filter = axes(least_taps, least_taps + 3);
  const std::string pad = axes(0, least_taps / 2), pad_end = axes(0, least_taps);
  const std::array draws{from(1, 2), from(1, 3), from(1, 2), from(0, 1), from(0, 1), from(0, 2), from(0, 1)};
  return fmt::format(
      "input={} filter={} pad={} pad_end={} groups={} n={} c={} k={} transposed={} bias={} dtype={} layout={}", input,
      filter, pad, pad_end, groups, draws[0], groups * draws[1], groups * draws[2], draws[3], draws[4],
      std::array{"f16", "bf16", "f32"}[draws[5]], std::array{"first", "last"}[draws[6]]);
}

std::vector<core::Problem> passes_of(const std::string& layer) {
  return core::parse_layer(layer + " math=fast").passes;
}

TEST(CpuFft, RandomLayersAreRightOnEveryTile) {
  std::mt19937_64 random(1);
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    for (const core::Problem& problem : passes_of(random_long_layer(random))) {
      const std::vector<plan::Verdict> verdicts = plan::choose(problem, core::this_cpu()).verdicts;
      const auto& configs = std::ranges::find(verdicts, "fft", &plan::Verdict::family)->candidates.configs;
      ASSERT_FALSE(configs.empty()) << to_text(problem);
      for (const core::Config& config : configs) {
        ASSERT_TRUE(
            is_exact(problem, on_cpu(to_text(config)), {seed, seed % 2 == 0 ? 1.0 : -2.0, seed % 3 == 0 ? 2.0 : 0.0}));
      }
      ASSERT_TRUE(is_accurate_and_repeatable(problem, on_cpu("fft"), seed));
    }
  }
}

TEST(CpuFft, SlabsOfHugeSizesJoinUp) {
  for (const char* layer :
       {"n=1 c=3000 k=3000 groups=3000 input=900 filter=400", "n=5 c=1 k=1 input=1000000 filter=70"}) {
    for (const core::Problem& problem : passes_of(fmt::format("{} bias=1 dtype=f32 passes=fw", layer))) {
      EXPECT_TRUE(is_exact(problem, on_cpu("fft")));
    }
  }
}

TEST(CpuFft, IsChosenForLongFiltersInFastMathOnlyWithinTheWorkspace) {
  const core::Cpu cpu{core::VectorSet::avx2, 256};
  const auto choice = [&](const std::string& line) { return plan::choose(core::parse_problem(line), cpu); };
  for (const std::string layer : {"c=1 k=1 input=960000 filter=192000", "c=3 k=3 groups=3 input=1024x1024 filter=63",
                                  "n=8 c=768 k=768 groups=768 input=16384 filter=8192 passes=w"}) {
    EXPECT_EQ(choice(layer).config.family, "tiled");
    EXPECT_EQ(choice(layer + " math=fast").config.family, "fft");
    EXPECT_LE(choice(layer + " math=fast").workspace_bytes, 256 << 20);
  }
  EXPECT_EQ(choice("c=1 k=1 input=960000 filter=64 math=fast").config.family, "tiled");
}

TEST(CpuFft, StrictMathSaysWhenFastMathIsFarFaster) {
  for (const plan::Device& device : {plan::Device(core::this_cpu()), plan::Device(core::typical_gpu("sm_90"))}) {
    const auto advice = [&](const char* rest) {
      return plan::fast_math_advice(core::parse_problem(fmt::format("n=8 c=1 k=1 input=262144 {}", rest)), device);
    };
    EXPECT_NE(advice("filter=16384"), "");
    for (const char* rest : {"filter=16384 math=fast", "filter=16384 stride=2", "filter=64"})
      EXPECT_EQ(advice(rest), "");
  }
}

}  // namespace
}  // namespace haloconv::testing
