// Long kernels, which run as several rounds of blocks.
#include <gtest/gtest.h>

#include "halo/layers.hpp"
#include "support/exact.hpp"

namespace haloconv::testing {
namespace {

core::Index rounds_of(const core::Problem& problem, const Target& target) {
  return choice_for(problem, target).recipe.launches.front().grid[1];
}

void expect_exact_in_rounds(const char* layer, const Target& target) {
  for (const core::Problem& problem : core::parse_layer(layer).passes) {
    EXPECT_GT(rounds_of(problem, target), 1) << to_text(problem);
    EXPECT_TRUE(is_exact(problem, target));
    // An item that two rounds took would add to its own result.
    EXPECT_TRUE(is_exact(problem, target, {.seed = 2, .alpha = 2, .beta = -1}));
  }
}

TEST(RoundsOnEmulator, TakeEachItemOnce) {
  expect_exact_in_rounds("n=7 c=16 k=16 groups=2 input=5x43x70 filter=1x3x3 dtype=f16 passes=f",
                         on_emulator("halo:streamed=0", 90, 4));
  expect_exact_in_rounds("n=2 c=16 k=16 input=7x45x70 filter=2x1x1 dtype=f16 layout=last passes=d",
                         on_emulator("halo:folded=0", 90, 1));
}

TEST(RoundsOnGpu, TakeEachItemOnce) {
  if (!has_hopper()) GTEST_SKIP() << "there is no Hopper GPU";
  expect_exact_in_rounds("n=3 c=8 k=8 input=9x430x610 filter=1x3x3 dtype=f16 passes=fd", on_gpu("halo"));
}

TEST(Rounds, AreOneIfTheKernelIsShortOrKeepsMoments) {
  const Target h100 = on_emulator("halo", 90, 132);
  const std::string layer = "c=16 k=16 input=1282x722 filter=3 dtype=f16 layout=last ";
  EXPECT_GT(rounds_of(core::parse_problem(layer + "n=64"), h100), 1);
  EXPECT_EQ(rounds_of(core::parse_problem(layer + "n=2"), h100), 1);
  EXPECT_EQ(rounds_of(core::parse_problem(layer + "n=64 moments=1"), h100), 1);
}

}  // namespace
}  // namespace haloconv::testing
