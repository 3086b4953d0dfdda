#include "checking/sample.hpp"

#include <algorithm>
#include <numeric>

#include "checking/pattern.hpp"

namespace haloconv::checking {
namespace {

using core::Index;

Position nth_element(const core::View& view, Index number) {
  Position position{};
  for (int axis = 4; axis >= 0; --axis) {
    position[axis] = number % view.sizes[axis];
    number /= view.sizes[axis];
  }
  return position;
}

Position corner(const core::View& view, int number) {
  Position position{};
  for (int axis = 0; axis < 5; ++axis) position[axis] = (number >> axis & 1) * (view.sizes[axis] - 1);
  return position;
}

// With `near_edges`, each coordinate is one of the first two or last two half of the time.
Position random_element(const core::View& view, std::uint64_t counter, bool near_edges) {
  Position position{};
  for (int axis = 0; axis < 5; ++axis) {
    const std::uint64_t bits = scramble(counter * 5 + axis);
    const Index size = view.sizes[axis];
    const auto any = static_cast<Index>(bits >> 1);
    position[axis] = core::floor_mod(near_edges && (bits & 1) != 0 ? any % 4 - 2 : any, size);
  }
  return position;
}

}  // namespace

std::vector<Sample> sample_of(const core::View& view, Index count, std::uint64_t seed) {
  constexpr int kCorners = 32;
  std::vector<Sample> samples;
  const auto add = [&](const Position& position) {
    samples.push_back({std::inner_product(position.begin(), position.end(), view.strides.begin(), Index{0}), position});
  };
  if (count >= view.elements()) {
    for (Index i = 0; i < view.elements(); ++i) add(nth_element(view, i));
  } else {
    for (int i = 0; i < kCorners; ++i) add(corner(view, i));
    for (Index i = kCorners; i < count; ++i) add(random_element(view, scramble(seed) + i, i % 2 == 0));
  }
  std::sort(samples.begin(), samples.end(), [](const Sample& a, const Sample& b) { return a.offset < b.offset; });
  const auto same = [](const Sample& a, const Sample& b) { return a.offset == b.offset; };
  samples.erase(std::unique(samples.begin(), samples.end(), same), samples.end());
  return samples;
}

Position position_at(const core::View& view, Index offset) {
  std::array<int, 5> axes{0, 1, 2, 3, 4};
  std::sort(axes.begin(), axes.end(), [&](int a, int b) { return view.strides[a] > view.strides[b]; });
  Position position{};
  for (const int axis : axes) {
    if (view.sizes[axis] == 1) continue;
    position[axis] = offset / view.strides[axis];
    offset %= view.strides[axis];
  }
  return position;
}

}  // namespace haloconv::checking
