#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <vector>

#include "core/problem_text.hpp"
#include "cpu/vector_sets.hpp"
#include "support/exact.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

using core::Index;

class Tiled : public ForEachVectorSet {
 protected:
  // Every use of the lanes. Small blocks cut even small problems in every direction.
  static std::vector<Target> targets() {
    std::vector<Target> all;
    for (const int lanes : {0, 1, 2}) {
      for (const char* block : {"", ",block_kb=4"}) {
        all.push_back(
            on_cpu(fmt::format("tiled:bits={},lanes={}{}", 128 << static_cast<int>(GetParam()), lanes, block)));
      }
    }
    return all;
  }
};

TEST_P(Tiled, RandomProblemsAreExact) {
  std::mt19937_64 random(1 + static_cast<int>(GetParam()) + 10 * GTEST_FLAG_GET(random_seed));
  for (std::uint64_t seed = 0; seed < 250; ++seed) {
    const core::Problem problem = random_problem(random);
    const Trial trial{seed, seed % 4 == 1 ? -2.0 : 1.0, seed % 3 == 1 ? 2.0 : 0.0, seed % 5 == 1};
    for (const Target& target : targets()) ASSERT_TRUE(is_exact(problem, target, trial));
  }
}

TEST_P(Tiled, NanStaysInItsReceptiveField) {
  std::mt19937_64 random(7);
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const core::Problem problem = random_problem(random);
    for (const Target& target : targets()) ASSERT_TRUE(confines_nan(problem, target, seed));
  }
}

TEST_P(Tiled, RealValuesAreAccurate) {
  std::mt19937_64 random(8);
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const core::Problem problem = random_problem(random);
    // The error is relative to the size of the output, which says little if it is a few sums that may cancel.
    if (Experiment(problem).output().view().elements() < 16) continue;
    for (const Target& target : targets()) ASSERT_TRUE(is_accurate_and_repeatable(problem, target, seed));
  }
}

TEST_P(Tiled, ShapesThatTakeTheirOwnPathsAreExact) {
  for (const char* layer : {
           // Summed in place, with lanes of channels, of groups and of positions.
           "n=2 c=24 k=80 input=5x9 filter=3 pad=1 stride=1x2 layout=last",
           "n=2 c=48 k=48 groups=48 input=3x6x7 filter=3 pad=1 layout=last",
           "n=2 c=6 k=10 groups=2 input=7x48 filter=3 pad=1",
           // Axes folded into one row.
           "n=3 c=9 k=20 input=3x5x7 filter=1 layout=last",
           "n=3 c=9 k=20 input=4x5x7 filter=3x1x1 pad=1x0x0",
           "n=70 c=9 k=20 input=1 filter=1",
           // One position of y; a stride far above the filter; a dilation far above the tile.
           "n=5 c=3 k=20 input=2x7x7 filter=2x7x7 stride=2x7x7",
           "n=2 c=5 k=3 input=4 filter=250 stride=100 transposed=1",
           "n=1 c=3 k=4 input=9x70 filter=3 pad=200 dilation=200",
           "n=1 c=3 k=4 input=5x5x5 filter=2 pad=1000000000000 stride=1000000000001",
           // More steps than one call of the kernel takes.
           "n=1 c=2 k=3 input=24x24 filter=21 pad=1",
           "n=1 c=600 k=5 input=6 filter=1",
       }) {
    for (const core::Problem& problem : core::parse_layer(fmt::format("{} dtype=f32 bias=1", layer), "fdwb").passes) {
      for (const Target& target : targets()) {
        EXPECT_TRUE(is_exact(problem, target));
        EXPECT_TRUE(is_exact(problem, target, {.alpha = 2, .beta = -1}));
      }
    }
  }
}

// One running sum in f32 would be wrong in the second or third digit.
TEST_P(Tiled, LongSumsStayAccurate) {
  constexpr Index kTerms = 1 << 21;
  for (const core::Problem& problem :
       core::parse_layer("n=2 c=1 k=1 input=1024x1024 filter=1 dtype=f32", "wb").passes) {
    Experiment experiment(problem);
    experiment.image().fill([](Index) { return 0.1F; });
    experiment.other().fill([](Index) { return 1; });
    for (const Target& target : targets()) {
      experiment.run(target);
      EXPECT_NEAR(experiment.output().get({}) / (kTerms * double{0.1F}), 1, 5e-6) << experiment.config();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Tiled, ForEachVectorSet::sets(), ForEachVectorSet::name);

TEST(TiledThreads, DoNotChangeTheBits) {
  for (const char* layer : {"n=2 c=24 k=40 input=12x20x20 filter=3 pad=1 dtype=f32",
                            "n=4 c=32 k=32 groups=32 input=12x30x30 filter=3 stride=2 dtype=f32 layout=last"}) {
    for (const core::Problem& problem : core::parse_layer(layer, "fdwb").passes) {
      Experiment experiment(problem);
      experiment.fill_with_reals();
      std::vector<std::vector<std::byte>> outputs;
      for (const int threads : {1, 3, 16}) {
        experiment.run({.threads = threads});
        outputs.emplace_back(experiment.output().data(), experiment.output().data() + experiment.output().size());
        EXPECT_TRUE(outputs.back() == outputs.front()) << to_text(problem) << " on " << threads << " threads";
      }
    }
  }
}

// AVX-512 has the largest blocks, and planning for it needs no such processor.
TEST(TiledChoice, WorkspaceDoesNotGrowWithTheImage) {
  for (const char* layer : {"n=1 c=64 k=64 input=128x128x128", "n=2 c=64 k=32 input=128x128x128 layout=last",
                            "n=2 c=1 k=32 input=128x128x128", "n=2 c=32 k=32 groups=32 input=128x128x128",
                            "n=2 c=32 k=64 input=128x128x128 stride=2", "n=256 c=64 k=64 input=512x512x512"}) {
    for (const core::Problem& problem : core::parse_layer(fmt::format("{} filter=3 pad=1", layer), "fdwb").passes) {
      const plan::Choice choice = plan::choose(problem, core::Cpu{core::VectorSet::avx512, 16});
      EXPECT_EQ(choice.config.family, "tiled");
      EXPECT_LE(choice.workspace_bytes, 32 << 20) << to_text(problem);
    }
  }
}

TEST(TiledChoice, FillsTheLanes) {
  const auto lanes = [](const char* text) {
    return plan::choose(core::parse_problem(text), core::Cpu{core::VectorSet::avx2, 4}).config["lanes"];
  };
  EXPECT_EQ(lanes("n=8 c=64 k=64 input=7x7 filter=3 pad=1 layout=last"), 0);
  EXPECT_EQ(lanes("n=8 c=64 k=64 groups=64 input=56x56 filter=3 pad=1 layout=last"), 1);
  EXPECT_EQ(lanes("n=1 c=1 k=1 input=512x512 filter=5"), 2);
}

TEST(Scalar, ServesWhenNoWorkspaceIsAllowed) {
  std::mt19937_64 random(9);
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const core::Problem problem = random_problem(random);
    EXPECT_EQ(plan::choose(problem, core::this_cpu(), {.workspace_limit = 0}).workspace_bytes, 0);
    ASSERT_TRUE(is_exact(problem, on_cpu("scalar"), {seed, 2, seed % 2 == 0 ? 0.0 : -1.0}));
  }
}

}  // namespace
}  // namespace haloconv::testing
