#include "plan/correction.hpp"

#include <gtest/gtest.h>

#include "plan/variety.hpp"

namespace haloconv::plan {
namespace {

// The knob of the candidate that comes first, of three that are estimated at 100, 110 and 120 cycles.
core::Index first_under(const Correction& correction) {
  core::Candidates candidates{.configs = {{"f", {{"x", 3}}}, {"f", {{"x", 4}}}, {"f", {{"x", 1}}}},
                              .estimates = {{100, {50}}, {110, {11}}, {120, {40}}}};
  correct_order(candidates, core::typical_gpu("sm_90"), {correction});
  const core::Index knob = candidates.configs[0]["x"];
  EXPECT_EQ(candidates.estimates[0].cycles, knob == 3 ? 100 : knob == 4 ? 110 : 120);
  return knob;
}

// tests/tuning/test_fit.py holds the script's features to the same numbers.
TEST(Correction, EachFeatureTipsTheChoiceAtTheRightWeight) {
  const auto first = [](std::vector<double> weights) {
    return first_under({"f", 90, 132, 0, 1e9, std::move(weights), {"x"}});
  };
  EXPECT_EQ(first({1, 0.065, 0, 0}), 3);
  EXPECT_EQ(first({1, 0.067, 0, 0}), 4);
  EXPECT_EQ(first({1, 0, 0.237, 0}), 3);
  EXPECT_EQ(first({1, 0, 0.239, 0}), 4);
  EXPECT_EQ(first({1, 0, 0, 0.262}), 3);
  EXPECT_EQ(first({1, 0, 0, 0.264}), 1);
}

TEST(Correction, TheFirstCandidateGivesWayOnlyBeyondTheMargin) {
  EXPECT_EQ(first_under({"f", 90, 132, 0, 1e9, {-1, 0, 0, 0}, {"x"}, 0.182}), 1);
  EXPECT_EQ(first_under({"f", 90, 132, 0, 1e9, {-1, 0, 0, 0}, {"x"}, 0.183}), 3);
}

TEST(Correction, ACandidateLeadsOnlyWithinReach) {
  EXPECT_EQ(first_under({"f", 90, 132, 0, 1e9, {-1, 0, 0, 0}, {"x"}, 0, 1.21}), 1);
  EXPECT_EQ(first_under({"f", 90, 132, 0, 1e9, {-1, 0, 0, 0}, {"x"}, 0, 1.19}), 4);
  EXPECT_EQ(first_under({"f", 90, 132, 0, 1e9, {-1, 0, 0, 0}, {"x"}, 0, 1.09}), 3);
}

TEST(Correction, OrdersASearchToo) {
  core::Candidates candidates{.configs = {{"f", {{"x", 3}}}, {"f", {{"x", 4}}}, {"f", {{"x", 1}}}},
                              .estimates = {{100, {}}, {110, {}}, {120, {}}}};
  correct_order(candidates, core::typical_gpu("sm_90"), {{"f", 90, 132, 0, 1e9, {-1, 0}, {"x"}}});
  std::vector<double> cycles;
  for (const std::size_t pick : varied_picks(candidates, 3)) cycles.push_back(candidates.estimates[pick].cycles);
  EXPECT_EQ(cycles, (std::vector<double>{120, 110, 100}));
}

TEST(Correction, HoldsOnlyWhereItWasMeasured) {
  const std::vector<double> weights{1, 0, 0, 1};
  EXPECT_EQ(first_under({"f", 90, 132, 50, 200, weights, {"x"}}), 1);
  EXPECT_EQ(first_under({"g", 90, 132, 50, 200, weights, {"x"}}), 3);
  EXPECT_EQ(first_under({"f", 80, 132, 50, 200, weights, {"x"}}), 3);
  EXPECT_EQ(first_under({"f", 90, 114, 50, 200, weights, {"x"}}), 3);
  EXPECT_EQ(first_under({"f", 90, 132, 101, 200, weights, {"x"}}), 3);
  EXPECT_EQ(first_under({"f", 90, 132, 50, 99, weights, {"x"}}), 3);
  EXPECT_EQ(first_under({"f", 90, 132, 50, 200, {1, 0, 0, 1, 0}, {"x"}}), 3);
  EXPECT_EQ(first_under({"f", 90, 132, 50, 200, weights, {"y"}}), 3);
}

TEST(Correction, AKnobThatIsNotWrittenCountsAsZero) {
  const auto first_has_extra = [](double weight) {
    core::Candidates candidates{.configs = {{"f", {{"x", 1}}}, {"f", {{"extra", 1}, {"x", 1}}}},
                                .estimates = {{100, {}}, {110, {}}}};
    correct_order(candidates, core::typical_gpu("sm_90"), {{"f", 90, 132, 0, 1e9, {1, weight, 5}, {"extra", "x"}}});
    return candidates.configs[0].knobs.contains("extra");
  };
  EXPECT_FALSE(first_has_extra(-0.137));
  EXPECT_TRUE(first_has_extra(-0.138));
}

}  // namespace
}  // namespace haloconv::plan
