#include "plan/correction.hpp"

#include <gtest/gtest.h>

#include <algorithm>

namespace haloconv::plan {
namespace {

const core::Config& best_under(const Correction& correction, const core::Candidates& candidates) {
  const std::vector<double> cycles = corrected_cycles(candidates, core::typical_gpu("sm_90"), {correction});
  EXPECT_EQ(cycles.at(0), candidates.estimates[0].cycles);
  return candidates.configs.at(std::ranges::min_element(cycles) - cycles.begin());
}

// The knob of the best of three candidates that are estimated at 100, 110 and 120 cycles.
core::Index first_under(const Correction& correction) {
  return best_under(correction, {.configs = {{"f", {{"x", 3}}}, {"f", {{"x", 4}}}, {"f", {{"x", 1}}}},
                                 .estimates = {{100, {50}}, {110, {11}}, {120, {40}}}})["x"];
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
    const core::Candidates candidates{.configs = {{"f", {{"x", 1}}}, {"f", {{"extra", 1}, {"x", 1}}}},
                                      .estimates = {{100, {}}, {110, {}}}};
    return best_under({"f", 90, 132, 0, 1e9, {1, weight, 5}, {"extra", "x"}}, candidates).knobs.contains("extra");
  };
  EXPECT_FALSE(first_has_extra(-0.137));
  EXPECT_TRUE(first_has_extra(-0.138));
}

}  // namespace
}  // namespace haloconv::plan
