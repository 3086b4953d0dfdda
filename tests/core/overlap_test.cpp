#include "core/overlap.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace haloconv::core {
namespace {

std::vector<Index> sorted_offsets(const View& view, Index start) {
  std::vector<Index> offsets;
  for (Index element = 0; element < view.elements(); ++element) {
    Index offset = start, rest = element;
    for (int axis = 0; axis < 5; rest /= view.sizes[axis++]) offset += rest % view.sizes[axis] * view.strides[axis];
    offsets.push_back(offset);
  }
  std::ranges::sort(offsets);
  return offsets;
}

View random_view(std::mt19937_64& random) {
  View view;
  for (int axis = 0; axis < 5; ++axis) {
    view.sizes[axis] = random() % 2 == 0 ? 1 : 1 + static_cast<Index>(random() % 5);
    view.strides[axis] = static_cast<Index>(random() % (2U << random() % 6));
  }
  return view;
}

Overlap answer(bool overlaps) { return overlaps ? Overlap::yes : Overlap::no; }

TEST(Overlap, AgreesWithListingEveryElement) {
  std::mt19937_64 random(1);
  constexpr int kTrials = 20000;
  int repeating = 0, meeting = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const View first = random_view(random), second = random_view(random);
    const Index offset = static_cast<Index>(random() % (first.span() + second.span() + 1)) - second.span();
    const auto ours = sorted_offsets(first, 0), theirs = sorted_offsets(second, offset);
    const bool repeats = std::ranges::adjacent_find(ours) != ours.end();
    const bool meets = std::ranges::any_of(ours, [&](Index at) { return std::ranges::binary_search(theirs, at); });
    ASSERT_EQ(self_overlap(first), answer(repeats)) << "trial " << trial;
    ASSERT_EQ(overlap(first, second, offset), answer(meets)) << "trial " << trial;
    repeating += repeats ? 1 : 0;
    meeting += meets ? 1 : 0;
  }
  for (const int count : {repeating, meeting}) EXPECT_NEAR(count, kTrials * 0.5, kTrials * 0.4);
}

TEST(Overlap, DecidesChannelSlicesOfHugeBuffers) {
  const Index side = 2048, volume = side * side * side;
  const auto last = [&](Index channels) {
    return View{{70000, channels, side, side, side}, {11 * volume, 1, 11 * side * side, 11 * side, 11}};
  };
  const auto first = [&](Index channels) {
    return View{{70000, channels, side, side, side}, {11 * volume, volume, side * side, side, 1}};
  };
  EXPECT_EQ(self_overlap(last(11)), Overlap::no);
  EXPECT_EQ(self_overlap(last(12)), Overlap::yes);
  EXPECT_EQ(overlap(last(8), last(3), 8), Overlap::no);
  EXPECT_EQ(overlap(last(3), last(8), -8), Overlap::no);
  EXPECT_EQ(overlap(last(8), last(4), 8), Overlap::yes);
  EXPECT_EQ(overlap(first(8), first(3), 8 * volume), Overlap::no);
  EXPECT_EQ(overlap(first(8), first(3), 8 * volume - 1), Overlap::yes);
}

TEST(Overlap, GivesUpOnAHardSearch) {
  const Index size = 3000, base = Index{1} << 45;
  const View view{{size, size, size, size, size},
                  {base + 1, base + 30011, base + 900000011, base + 27000000000007, 2 * base + 3}};
  EXPECT_EQ(self_overlap(view), Overlap::undecided);
}

}  // namespace
}  // namespace haloconv::core
