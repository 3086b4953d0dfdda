#include "core/knobs.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

namespace haloconv::core {
namespace {

TEST(Knobs, DoNotDependOnTheOrderOfTheirList) {
  const Knobs knobs{{"rows", 8}, {"chunk", 64}, {"row", 0}};
  EXPECT_EQ(knobs, (Knobs{{"chunk", 64}, {"row", 0}, {"rows", 8}}));
  EXPECT_NE(knobs, (Knobs{{"chunk", 64}, {"row", 1}, {"rows", 8}}));
  EXPECT_NE(knobs, (Knobs{{"chunk", 64}, {"rows", 8}}));
}

// Stored results name their configs by text, so the order must stay that of a map.
TEST(Knobs, BehaveAsAMapByName) {
  const std::vector<std::string> names{"a", "a_b", "ab", "B", "b", "a_name_too_long_to_be_held_in_place"};
  std::minstd_rand random(3);
  Knobs knobs;
  std::map<std::string, Index> map;
  for (Index value = 0; value < 500; ++value) {
    const std::string& name = names[random() % names.size()];
    const auto held = map.contains(name) ? std::optional(map[name]) : std::nullopt;
    ASSERT_EQ(knobs.find(name), held);
    if (random() % 3 == 0) {
      ASSERT_EQ(knobs.take(name), held);
      map.erase(name);
    } else {
      ASSERT_EQ(knobs.add(name, value), map.emplace(name, value).second);
    }
    ASSERT_TRUE(std::ranges::equal(knobs, map, [](const Knob& knob, const auto& entry) {
      return knob == Knob{entry.first, entry.second};
    }));
  }
}

}  // namespace
}  // namespace haloconv::core
