#include <random>

#include "core/convolution.hpp"
#include "core/problem_text.hpp"
#include "core/rank.hpp"
#include "core/refusal.hpp"

namespace haloconv::core {
namespace {

using testing::HasSubstr;
using testing::refusal_of;
using Five = std::array<Index, 5>;

struct Refusal {
  const char* line;
  const char* argument_and_value;
  const char* rule;
};

constexpr Refusal kRefusals[] = {
    {"c=4 k=4 input=8x8 filter=3 stride=1x0", "stride is 1x0", "at least 1"},
    {"c=4 k=4 input=8 filter=3 dilation=-1", "dilation is -1", "at least 1"},
    {"c=4 k=4 input=8 filter=3 groups=0", "groups is 0", "at least 1"},
    {"c=4 k=4 input=8x8 filter=3x0", "filter is 3x0", "at least 1"},
    {"c=4 k=4 input=0 filter=1 pad=1", "input is 0", "at least 1"},
    {"n=-1 c=4 k=4 input=8 filter=3", "n is -1", "at least 0"},
    {"c=0 k=4 input=8 filter=3", "c is 0", "at least 1"},
    {"c=4 k=0 input=8 filter=3", "k is 0", "at least 1"},
    {"c=4 k=4 input=9x4 filter=3 dilation=3 pad=1", "filter is 3x3",
     "spans 7 along the width, and must not be larger than the padded input, 6"},
    {"c=4 k=4 input=4 filter=3 pad=-1", "filter is 3", "padded input, 2"},
    {"c=4 k=6 input=8 filter=3 groups=3", "groups is 3", "c=4"},
    {"c=6 k=4 input=8 filter=3 groups=3", "groups is 3", "k=4"},
    {"c=4 k=4 input=8x8 filter=3x3x3", "filter is '3x3x3'", "ranks must agree"},
    {"c=4 k=4 input=8x8 filter=3 x_strides=32x8x1", "x_strides is '32x8x1'", "ranks must agree"},
    {"c=4 k=4 input=8 filter=3 x_strides=8x1", "x_strides is '8x1'", "one for each spatial axis"},
    {"c=4 k=4 input=8x8x8x8 filter=3", "input is '8x8x8x8'", "1, 2 or 3"},
    {"c=4 k=4 input=8 filter=3 stride=2 transposed=1 output_pad=2", "output_pad is 2", "less than the stride"},
    {"c=4 k=4 input=8 filter=3 stride=2 output_pad=1", "output_pad is 1", "transposed"},
    {"c=4 k=4 input=8 filter=3 transposed=1 output_pad=-1", "output_pad is -1", "at least 0"},
    {"c=4 k=4 input=2 filter=3 pad=2 transposed=1", "output size is 0", "at least 1"},
    {"c=4 k=4 input=8 filter=3 pad=8 pad_mode=reflect", "pad is 8, with pad_mode=reflect",
     "less than the input's size"},
    {"c=4 k=4 input=8 filter=3 pad=same transposed=1", "pad is 'same'", "transposed"},
    {"c=4 k=4 input=8 filter=3 pad=same stride=0", "stride is 0", "at least 1"},
    {"c=4 k=4 input=9223372036854775808 filter=3", "input is '9223372036854775808'", "overflows 64 bits"},
    {"c=4 k=4 input=8 filter=3 pad=9223372036854775807", "pad is 9223372036854775807", "overflow 64 bits"},
    {"c=4 k=4 input=8 filter=3 pad_end=-9223372036854775808", "pad_end is -9223372036854775808", "overflow"},
    {"c=4 k=4 input=8 filter=4294967297 dilation=4294967296", "dilation is 4294967296", "overflows"},
    {"c=1 k=1 input=4294967297 filter=1 stride=4294967296 transposed=1", "stride is 4294967296", "overflows"},
    {"n=0 c=1 k=1 input=4294967296x4294967296 filter=1", "x is 0x1x4294967296x4294967296", "overflows 64 bits"},
    {"c=4294967296 k=4294967296 input=1 filter=1", "w is 4294967296x4294967296x1", "overflows 64 bits"},
    {"c=1 k=1 input=1x1 filter=1 pad=4294967296", "y is 1x1x8589934593x8589934593", "overflows 64 bits"},
    {"c=4 k=4 input=8 filter=3 x_strides=0x4611686018427387904x1", "x_strides is 0x4611686018427387904x1", "overflow"},
    {"c=4 k=4 input=8 filter=3 x_strides=32x8x-1", "x_strides is 32x8x-1", "not be negative"},
    {"c=4 k=4 input=8 filter=3 y_strides=24x5x1", "y_strides is 24x5x1 for the shape 1x4x6", "not overlap itself"},
    {"c=4 k=4 input=8 filter=3 x_strides=8x0x1 passes=d", "x_strides is 8x0x1", "not overlap itself"},
    {"c=4 k=4 input=8 filter=3 w_strides=3x3x1 passes=w", "w_strides is 3x3x1", "not overlap itself"},
    {"c=4 k=4 input=8 filter=3 align=12", "align is 12", "power of two"},
    {"c=4 k=4 input=8 filter=3 align=4294967312", "align is 4294967312", "power of two"},
    {"c=4 k=4 input=8 filter=3 dtype=int8", "dtype is 'int8'", "f16, bf16, tf32, f32 or f64"},
    {"c=4 k=4 input=8 filter=3 layout=nhwc", "layout is 'nhwc'", "first or last"},
    {"c=4 k=4 input=8 filter=3 bias=2", "bias is '2'", "0 or 1"},
    {"c=4 k=4 input=8 filter=3 passes=ff", "passes is 'ff'", "each once"},
    {"c=4 k=4 input=8 filter=3 passes=fd", "passes is 'fd'", "one pass"},
    {"c=4 k=4 input=8x filter=3", "input='8x'", "integer"},
    {"c=4.5 k=4 input=8 filter=3", "c is '4.5'", "integer"},
    {"c=4 k=4 input=8 filter=3 pad=", "pad is ''", "integer"},
    {"c=4 k=4 input=8 filter=3 c=5", "c is '4' and '5'", "only once"},
    {"c=4 k=4 input=8 filter=3 padding=1", "unknown key 'padding'", "the keys are"},
    {"c=4 k=4 input=8 filter=3 \x1b[2J", "'\\x1b[2J'", "key=value"},
    {"c=4 k=4 input=8", "filter is missing", "needs"},
};

TEST(Problem, RefusalsNameTheArgumentItsValueAndTheRule) {
  for (const Refusal& refusal : kRefusals) {
    const std::string message = refusal_of([&] { parse_problem(refusal.line); });
    EXPECT_THAT(message, HasSubstr(refusal.argument_and_value)) << refusal.line;
    EXPECT_THAT(message, HasSubstr(refusal.rule)) << refusal.line;
  }
}

TEST(Problem, AcceptsUnusualLayers) {
  const std::pair<const char*, Axes> layers[] = {
      {"n=0 c=1 k=1 input=2x2 filter=7 pad=3", {1, 2, 2}},
      {"c=1 k=1 input=4 filter=1 stride=100", {1, 1, 1}},
      {"c=1 k=1 input=9x10x11 filter=1x2x3 stride=3x2x1 dilation=1x2x3 pad=0x1x2 pad_end=-1x0x4", {3, 5, 11}},
      {"c=1 k=1 input=5 filter=3 dilation=3 output_pad=2 transposed=1", {1, 1, 13}},
      {"c=1 k=1 input=9 filter=2 stride=2 pad=4 transposed=1", {1, 1, 10}},
      {"c=4 k=4 input=8 filter=3 x_strides=0x0x1", {1, 1, 6}},
      {"c=1 k=2 input=3 filter=1 y_strides=0x3x2", {1, 1, 3}},  // Interleaved, but no two elements meet.
      {"c=1 k=1 input=7X8 filter=4\xc3\x97"
       "3 stride=1x3 pad=same",
       {1, 7, 3}},
  };
  for (const auto& [line, size] : layers) EXPECT_EQ(output_size(parse_problem(line)), size) << line;
}

TEST(Problem, SamePaddingPutsTheExtraAtTheEnd) {
  const Problem problem = parse_problem("c=1 k=1 input=8x8 filter=4x3 dilation=1x2 pad=same");
  EXPECT_EQ(problem.pad, (Axes{0, 1, 2}));
  EXPECT_EQ(problem.pad_end, (Axes{0, 2, 2}));
}

TEST(Problem, ViewsFollowTheLayout) {
  const Problem last = parse_problem("n=2 c=6 k=4 groups=2 input=5x7 filter=2x3 layout=last");
  EXPECT_EQ(in_rank(view_of(last, Tensor::x).strides, 2), (std::vector<Index>{210, 1, 42, 6}));
  EXPECT_EQ(in_rank(view_of(last, Tensor::w).strides, 2), (std::vector<Index>{18, 1, 9, 3}));
  EXPECT_EQ(flops(last), 2 * (2 * 4 * 4 * 5) * (3 * 2 * 3));

  const Problem only_filter = parse_problem("n=2 c=6 k=4 groups=2 input=5x7 filter=2x3 w_strides=18x1x9x3");
  EXPECT_EQ(only_filter.x_strides, (Five{210, 35, 0, 7, 1}));
  EXPECT_EQ(only_filter.w_strides, (Five{18, 1, 0, 9, 3}));
}

TEST(ProblemText, ReadsALayerAndLeavesOutDefaults) {
  const std::string words = "n=2 c=32 k=32 input=128x128x128 filter=3x3x3 stride=1 pad=1 dtype=f16 layout=last";
  const Layer layer = parse_layer(" name=Stem\tclass=odd groups=1 dilation=1 pad_end=1 " + words + "\r\n");
  EXPECT_EQ(layer.name, "Stem");
  EXPECT_EQ(layer.category, "odd");
  ASSERT_EQ(layer.passes.size(), 3U);
  EXPECT_EQ(to_text(layer.passes[2]), words + " passes=w");
}

// Now and then a value is near a limit, where unchecked arithmetic would wrap.
Problem wild_problem(std::mt19937_64& random) {
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const auto around = [&](Index least, int spread) {
    return below(25) == 0 ? static_cast<Index>(random()) >> below(40) : least + below(spread);
  };
  Problem problem{static_cast<Pass>(below(4)),
                  static_cast<DType>(below(5)),
                  static_cast<Layout>(below(3)),
                  static_cast<Math>(below(2)),
                  1 + below(3),
                  below(2) == 0,
                  below(2) == 0,
                  1 << below(6),
                  around(0, 3),
                  2 + 2 * below(3),
                  2 + 2 * below(3),
                  around(1, 2)};
  for (int axis = 3 - problem.rank; axis < 3; ++axis) {
    problem.input[axis] = around(4, 9);
    problem.filter[axis] = around(1, 3);
    problem.stride[axis] = around(1, 3);
    problem.dilation[axis] = around(1, 2);
    problem.pad[axis] = around(-1, 3);
    problem.pad_end[axis] = around(-1, 3);
    problem.output_pad[axis] = problem.transposed ? around(0, 2) : 0;
  }
  for (const Tensor tensor : kTensors) {
    std::vector<Index> strides(2 + problem.rank);
    for (Index& stride : strides) stride = around(0, 100000);
    if (problem.layout == Layout::strided) problem.*strides_member(tensor) = to_strides(strides);
  }
  return problem;
}

TEST(ProblemText, ValidProblemsRoundTripAndFitTheirIndices) {
  std::mt19937_64 random(1);
  int valid = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const Problem problem = wild_problem(random);
    const std::string text = to_text(problem), verdict = refusal_of([&] { validate(problem); });
    if (verdict != "accepted") {
      ASSERT_NE(refusal_of([&] { parse_problem(text); }), "accepted") << text;
      continue;
    }
    ++valid;
    ASSERT_EQ(parse_problem(text), problem) << text;
    for (const Tensor tensor : kTensors) {
      const View view = view_of(problem, tensor);
      double elements = 1, span = 1;
      for (int axis = 0; axis < 5; ++axis) {
        ASSERT_GE(view.sizes[axis], axis == 0 ? 0 : 1) << text;
        elements *= static_cast<double>(view.sizes[axis]);
        span += static_cast<double>(std::max<Index>(view.sizes[axis] - 1, 0)) * static_cast<double>(view.strides[axis]);
      }
      ASSERT_LE(std::max(elements, span) * static_cast<double>(size_of(problem.dtype)), 0x1p61) << text;
    }
  }
  EXPECT_GT(valid, 5000);
}

TEST(Lower, ATransposedLayerExchangesItsImages) {
  const Layer layer = parse_layer("n=2 c=6 k=4 groups=2 input=5 filter=3 stride=2 transposed=1 bias=1 passes=fdwb");
  const char x = 0, w = 0, y = 0, bias = 0;
  const Arguments arguments{.x = &x, .w = &w, .y = &y, .bias = &bias};
  const struct {
    Pass pass;
    const void *image, *other, *bias;
    Index y_channels;
  } expected[] = {{Pass::data_gradient, &x, &w, &bias, 6},
                  {Pass::forward, &y, &w, nullptr, 6},
                  {Pass::weight_gradient, &y, &x, nullptr, 6},
                  {Pass::bias_gradient, &y, nullptr, nullptr, 4}};
  for (int index = 0; index < 4; ++index) {
    const Convolution convolution = lower(layer.passes[index]);
    const Buffers buffers = lower(layer.passes[index], arguments);
    EXPECT_EQ(convolution.pass, expected[index].pass);
    EXPECT_EQ(convolution.bias, index == 0);
    EXPECT_EQ(convolution.y.sizes, (Five{2, expected[index].y_channels, 1, 1, index == 3 ? 11 : 5}));
    EXPECT_EQ(convolution.k_per_group() * 2, expected[index].y_channels);
    EXPECT_TRUE(buffers.image == expected[index].image && buffers.other == expected[index].other &&
                buffers.bias == expected[index].bias)
        << index;
  }
}

TEST(Lower, ClearsWhatHasNoEffect) {
  const Convolution convolution =
      lower(parse_problem("c=1 k=2 input=4x9 filter=1x3 stride=100x2 dilation=7x2 x_strides=5x6x9x1"));
  EXPECT_EQ(convolution.x.strides, (Five{0, 0, 0, 9, 1}));
  EXPECT_EQ(convolution.stride, (Axes{1, 1, 2}));
  EXPECT_EQ(convolution.dilation, (Axes{1, 1, 2}));
}

}  // namespace
}  // namespace haloconv::core
