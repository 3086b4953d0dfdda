#include "plan/foresight.hpp"

#include <gmock/gmock.h>

#include "core/problem_text.hpp"

namespace haloconv::plan {
namespace {

using ::testing::ElementsAre;

constexpr std::string_view kUNet =
    "c=1 k=8 filter=3x3 pad=1\n"
    "c=8 k=16 filter=3x3 pad=1 stride=2\n"
    "c=16 k=16 filter=3x3 pad=1\n"
    "c=16 k=16 filter=3x3 pad=1\n"
    "c=16 k=8 filter=3x3 pad=1\n"
    "c=16 k=8 filter=2x2 stride=2 transposed=1\n";

std::vector<core::Index> widths(std::string_view current, std::string_view layers) {
  std::vector<core::Index> found;
  for (const core::Problem& problem : foresee(core::parse_problem(current), layers)) found.push_back(problem.input[2]);
  return found;
}

TEST(Foresight, GivesEachLayerTheSizeOfItsWidth) {
  EXPECT_THAT(widths("n=2 c=1 k=8 input=64x48 filter=3 pad=1", kUNet), ElementsAre(48, 48, 24, 48, 24));
}

TEST(Foresight, StartsAtTheCurrentLayerAndKeepsItsBatchTypeAndLayout) {
  const core::Problem current = core::parse_problem("n=5 c=16 k=16 input=9x9 filter=3 pad=1 dtype=bf16 layout=last");
  EXPECT_EQ(foresee(current, kUNet).at(0), current);
}

TEST(Foresight, LeavesOutWhatCannotRun) {
  EXPECT_THAT(widths("n=1 c=4 k=4 input=5x5 filter=3",
                     "c=0 k=4 filter=3x3\nc=4 k=4 filter=3x3x3\nc=4 k=4 filter=7x7\n"
                     "c=4 k=4 filter=3x3"),
              ElementsAre(5));
}

}  // namespace
}  // namespace haloconv::plan
