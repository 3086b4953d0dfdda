#include "cpu/reference.hpp"

#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <vector>

#include "core/problem_text.hpp"
#include "support/exact.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

using ::testing::ElementsAre;
using Values = std::vector<double>;

// Along the width of a problem with one sample and one channel.
Values reference_row(const std::string& text, const core::Buffers& buffers, core::Index count) {
  const core::Convolution convolution = lower(core::parse_problem(text + " n=1 c=1 k=1 dtype=f64"));
  Values row;
  for (core::Index i = 0; i < count; ++i) row.push_back(cpu::reference_element(convolution, buffers, {0, 0, 0, 0, i}));
  return row;
}

TEST(Reference, AgreesWithSumsWrittenOut) {
  const Values x{1, 2, 3, 4, 5}, w{1, 10, 100}, y{1, 2, 3};
  const std::string layer = "input=5 filter=3 stride=2 pad=1 passes=";
  EXPECT_THAT(reference_row(layer + "f", {x.data(), w.data()}, 3), ElementsAre(210, 432, 54));
  EXPECT_THAT(reference_row(layer + "d", {y.data(), w.data()}, 5), ElementsAre(10, 102, 20, 203, 30));
  EXPECT_THAT(reference_row(layer + "w", {x.data(), y.data()}, 3),
              ElementsAre(2 * 2 + 3 * 4, 1 + 2 * 3 + 3 * 5, 2 + 2 * 4));
  EXPECT_THAT(reference_row(layer + "b", {y.data()}, 1), ElementsAre(6));
  EXPECT_THAT(reference_row("input=5 filter=3 dilation=2", {x.data(), w.data()}, 1), ElementsAre(531));
}

TEST(Reference, ScalesTheSumButNotTheBias) {
  const Values x{1, 2}, w{3}, bias{100};
  Values output{1, -1};
  const core::Buffers buffers{x.data(), w.data(), bias.data(), output.data(), nullptr, nullptr, 2, 1000};
  EXPECT_THAT(reference_row("input=2 filter=1 bias=1", buffers, 2), ElementsAre(1106, -888));
}

TEST(Reference, PaddingContributesNothing) {
  const Values x{2}, w{INFINITY, 3, NAN};
  EXPECT_THAT(reference_row("input=1 filter=3 pad=1", {x.data(), w.data()}, 1), ElementsAre(6));
}

// sum(y * forward(x, w)) = sum(x * data_gradient(y, w)) = sum(w * weight_gradient(x, y))
TEST(Reference, GradientsAreAdjointToTheForwardPass) {
  std::mt19937_64 random(5);
  for (int trial = 0; trial < 60; ++trial) {
    core::Convolution conv = lower(random_problem(random));
    conv.dtype = core::DType::f64;
    conv.bias = false;
    Array x("x", conv.dtype, conv.x, 8), w("w", conv.dtype, conv.w, 8), y("y", conv.dtype, conv.y, 8);
    for (Array* array : {&x, &w, &y}) {
      array->fill(
          [seed = random()](core::Index offset) { return static_cast<double>(scramble(seed, offset) % 7) - 3; });
    }
    const auto inner_product = [&](core::Pass pass, const Array& image, const Array& other, const Array& with) {
      conv.pass = pass;
      std::atomic<double> sum = 0;
      with.for_each([&](const Position& at, int /*slot*/) {
        sum += with.get(at) * cpu::reference_element(conv, {image.data(), other.data()}, at);
      });
      return sum.load();
    };
    const double forward = inner_product(core::Pass::forward, x, w, y);
    EXPECT_EQ(inner_product(core::Pass::data_gradient, y, w, x), forward);
    EXPECT_EQ(inner_product(core::Pass::weight_gradient, x, y, w), forward);
  }
}

}  // namespace
}  // namespace haloconv::testing
