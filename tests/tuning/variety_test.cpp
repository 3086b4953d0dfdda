#include "tuning/variety.hpp"

#include <gtest/gtest.h>

namespace haloconv::tuning {
namespace {

// Of three configs with the same estimate.
std::size_t second_pick(const core::Knobs& first, const core::Knobs& second, const core::Knobs& third) {
  return varied_picks({{"f", first}, {"f", second}, {"f", third}}, {100, 100, 100}).at(1);
}

TEST(Variety, PrefersTheConfigThatDiffersInMoreKnobs) {
  EXPECT_EQ(second_pick({{"x", 1}, {"y", 1}}, {{"x", 2}, {"y", 1}}, {{"x", 2}, {"y", 2}}), 2);
  EXPECT_EQ(second_pick({{"x", 1}, {"y", 1}}, {{"x", 2}, {"y", 2}}, {{"x", 2}, {"y", 1}}), 1);
}

TEST(Variety, TakesAMissingKnobAsZero) {
  EXPECT_EQ(second_pick({{"x", 1}}, {{"x", 2}}, {{"a", 1}, {"x", 2}}), 2);
  EXPECT_EQ(second_pick({{"x", 1}}, {{"x", 2}}, {{"a", 0}, {"x", 2}}), 1);
  EXPECT_EQ(second_pick({{"a", 1}, {"x", 1}, {"z", 1}}, {{"x", 1}}, {{"m", 1}, {"x", 1}}), 2);
}

}  // namespace
}  // namespace haloconv::tuning
