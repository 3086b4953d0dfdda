// Which tensors are copied before a pass, where a slice would change the kernel's knobs.
#include <gtest/gtest.h>

#include "core/problem_text.hpp"
#include "torch/layer.hpp"

namespace haloconv::torch {
namespace {

// Of a channels-last image of 2 x 4 x 6 pixels that lies in one with `pixel` channels and `width` columns.
bool stays(Index channels, Index pixel, Index width, int align, const std::string& family_if_strided = "halo") {
  const Layer layer{core::parse_problem(fmt::format("n=2 c={} k=4 input=4x6 filter=1 layout=last", channels))};
  const Placement x{{4 * width * pixel, 1, 0, width * pixel, pixel}, align};
  const Arrangement arrangement = arrange(layer, {x}, {core::Pass::forward}, [&](const core::Problem& problem) {
    return core::parse_config(problem.layout == core::Layout::strided ? family_if_strided + ":other=1" : "halo");
  });
  EXPECT_EQ(arrangement.problems.at(0).layout, arrangement.copied[0] ? core::Layout::last : core::Layout::strided);
  return !arrangement.copied[0];
}

TEST(Arrange, KeepsOnlyAWideAlignedRangeOfChannels) {
  EXPECT_TRUE(stays(16, 48, 6, 16));
  EXPECT_FALSE(stays(16, 48, 6, 16, "general"));
  EXPECT_FALSE(stays(8, 48, 6, 16)) << "narrow";
  EXPECT_FALSE(stays(16, 48, 6, 4)) << "an odd start";
  EXPECT_FALSE(stays(16, 47, 6, 16)) << "odd pixels";
  EXPECT_FALSE(stays(16, 16, 8, 16)) << "a crop";
}

}  // namespace
}  // namespace haloconv::torch
