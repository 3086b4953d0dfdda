#include <gmock/gmock.h>

#include <cstddef>
#include <functional>

#include "api/host_call.hpp"

namespace haloconv::testing {
namespace {

using ::testing::HasSubstr;
using Floats = std::vector<float>;
using Sizes = std::vector<std::int64_t>;

constexpr const char* kLayer =
    "c=1 k=1 input=2 filter=2 pad=1 pad_end=0 bias=1 scaling=channel input_activation=relu upsample=2 join_depth=1 "
    "pad_mode=circular residual=1 activation=leaky_relu slope=0.5 moments=1 ";

// The convolution sees 5 | 3 | 0 0 5 5: the padding, x2, and x after its scale, shift and activation, twice over.
struct FusedCall : HostCall<> {
  explicit FusedCall(const std::string& pass) : HostCall(kLayer + pass) {
    x = {-1, 2};
    w = {10, 1};
    y = {1, 2, 3, 4, 5};
    bias = {-7};
  }

  Arguments fused_arguments() {
    Arguments result = arguments();
    result.x2 = &x2;
    result.scale = &scale;
    result.shift = &shift;
    result.residual = residual.data();
    result.x2_gradient = &x2_gradient;
    result.moments = moments.data();
    return result;
  }

  float x2 = 3, scale = 2, shift = 1, x2_gradient = 7;
  Floats residual{0, 1, -1, 6, 1}, moments{7, 7};
};

std::string refusal(haloconv_status status) {
  return status == HALOCONV_INVALID_ARGUMENT ? haloconv_last_error() : "status " + std::to_string(status);
}

std::string description(const haloconv_problem& problem) {
  const Options options = cpu_options();
  const char* text = nullptr;
  const haloconv_status status = haloconv_problem_describe(&problem, &options, &text);
  return status == HALOCONV_OK ? text : refusal(status);
}

TEST(FusedApi, RunsTheStepsInOrder) {
  FusedCall call("passes=f");
  call.plan.run(call.fused_arguments());
  EXPECT_EQ(call.output, (Floats{46, 24, -4, 4, 49}));
  EXPECT_FLOAT_EQ(call.moments[0], 23.8F);
  EXPECT_FLOAT_EQ(call.moments[1], 458.56F);
}

TEST(FusedApi, TheWeightGradientReadsTheSameInput) {
  FusedCall call("passes=w");
  call.plan.run(call.fused_arguments());
  EXPECT_EQ(call.output, (Floats{5 + 6 + 25, 3 + 20 + 25}));
  EXPECT_EQ(call.moments, (Floats{7, 7}));
}

// That of what the convolution sees is 10 | 21 | 32 43 54 5.
TEST(FusedApi, TheDataGradientSumsTheCopiesOfEachElement) {
  FusedCall call("passes=d");
  Arguments arguments = call.fused_arguments();
  arguments.x2 = arguments.scale = arguments.shift = arguments.residual = arguments.moments = nullptr;
  arguments.beta = 1;
  call.plan.run(arguments);
  EXPECT_EQ(call.output, (Floats{7 + 32 + 43, 7 + 54 + 5 + 10}));
  EXPECT_EQ(call.x2_gradient, 7 + 21);
}

TEST(FusedApi, FieldsMeanWhatTheirKeysDo) {
  haloconv_problem problem = HALOCONV_PROBLEM_INIT;
  problem.rank = 2;
  problem.c = 6;
  problem.k = 4;
  for (const int axis : {0, 1}) {
    problem.input[axis] = 5;
    problem.filter[axis] = 3;
    problem.pad[axis] = problem.pad_end[axis] = 1;
  }
  problem.scaling = HALOCONV_SCALE_BY_SAMPLE;
  problem.input_activation = HALOCONV_LEAKY_RELU;
  problem.input_slope = 0.2;
  problem.upsample[1] = 2;
  problem.join_channels = 2;
  problem.pad_mode[0] = HALOCONV_PAD_REFLECT;
  problem.pad_mode_end[0] = HALOCONV_PAD_ZEROS;
  problem.pad_mode_end[1] = HALOCONV_PAD_REPLICATE;
  problem.residual = problem.moments = 1;
  problem.activation = HALOCONV_GELU_TANH;
  const std::string words =
      "scaling=sample input_activation=leaky_relu input_slope=0.2 upsample=1x2 join_channels=2 pad_mode=reflect/zeros "
      "pad_mode_end=zeros/replicate residual=1 activation=gelu_tanh moments=1";
  EXPECT_THAT(description(problem), HasSubstr(words));
  EXPECT_EQ(description(problem), description(Problem("c=6 k=4 input=5x5 filter=3 pad=1 " + words)));
}

TEST(FusedApi, GivesTheShapesOfBothInputs) {
  const Problem skip("n=2 c=6 k=4 input=3x5 filter=1 upsample=2 join_channels=2 layout=last");
  EXPECT_EQ(skip.sizes(HALOCONV_X), (Sizes{2, 4, 3, 5}));
  EXPECT_EQ(skip.sizes(HALOCONV_X2), (Sizes{2, 2, 6, 10}));
  EXPECT_EQ(skip.strides(HALOCONV_X2), (Sizes{120, 1, 20, 2}));
  const Problem cache("c=6 k=4 input=3x5 filter=3x1 join_depth=2");
  EXPECT_EQ(cache.sizes(HALOCONV_X2), (Sizes{1, 6, 2, 5}));
  EXPECT_EQ(cache.sizes(HALOCONV_Y), (Sizes{1, 4, 3, 5}));
  EXPECT_EQ(Problem("c=6 k=4 input=3 filter=1").span(HALOCONV_X2), 0U);
}

TEST(FusedApi, RefusesMismatchedShapesByName) {
  const std::pair<std::function<void(Problem&)>, const char*> faults[] = {
      {[](Problem& p) { p.join_channels = 4; }, "join_channels is 4: it must be from 0 to 3"},
      {[](Problem& p) { p.join_channels = -1; }, "join_channels is -1"},
      {[](Problem& p) { p.join_depth = -1; }, "join_depth is -1"},
      {[](Problem& p) { p.join_depth = p.join_channels = 1; }, "x2 can be joined in only one way"},
      {[](Problem& p) { p.upsample[1] = -2; }, "upsample is 1x-2"},
      {[](Problem& p) { p.upsample[0] = INT64_C(1) << 60; }, "upsample=1152921504606846976x1 is past 2^60"},
      {[](Problem& p) { p.pad[1] = 5; }, "pad is 5 along the width, with pad_mode=reflect"},
      {[](Problem& p) { p.pad_end[0] = 6; }, "pad_end is 6 along the height, with pad_mode_end=circular"},
      {[](Problem& p) { p.pad[0] = -1; }, "only zeros allows negative padding"},
      {[](Problem& p) { p.transposed = 1; }, "a transposed layer's mode must be zeros"},
      {[](Problem& p) { p.pad_mode[1] = 4; }, "pad_mode is 4"},
      {[](Problem& p) { p.scaling = 3; }, "scaling is 3"},
      {[](Problem& p) { p.input_activation = -1; }, "input_activation is -1"},
      {[](Problem& p) { p.activation = 6; }, "activation is 6"},
      {[](Problem& p) { p.slope = 1e39; }, "slope is 1e+39"},
      {[](Problem& p) { p.residual = 2; }, "residual is 2"},
      {[](Problem& p) { p.moments = 2; }, "moments is 2"},
  };
  for (const auto& [spoil, message] : faults) {
    Problem problem("c=4 k=4 input=5x5 filter=3 pad=1 pad_mode=reflect pad_mode_end=circular activation=leaky_relu");
    spoil(problem);
    EXPECT_THAT(description(problem), HasSubstr(message));
  }
  Problem gradient("c=4 k=4 input=5 filter=3 join_channels=2 x2_strides=10x5x1 passes=d");
  gradient.x2_strides[1] = 1;
  EXPECT_THAT(description(gradient), HasSubstr("x2_strides is 10x1x1 for the shape 1x2x5"));
}

TEST(FusedApi, ARefusedCallTouchesNoOutput) {
  FusedCall call("passes=f");
  const std::pair<std::function<void(Arguments&)>, const char*> faults[] = {
      {[](Arguments& given) { given.x2 = nullptr; }, "x2 is null"},
      {[](Arguments& given) { given.scale = nullptr; }, "scale is null"},
      {[](Arguments& given) { given.shift = nullptr; }, "shift is null"},
      {[](Arguments& given) { given.residual = nullptr; }, "residual is null"},
      {[](Arguments& given) { given.moments = nullptr; }, "moments is null"},
      {[](Arguments& given) { given.residual = given.output; }, "overlaps residual"},
      {[](Arguments& given) { given.moments = given.output; }, "overlaps moments"},
      {[](Arguments& given) { given.beta = 1; }, "beta is 1: with a residual it must be 0"},
      {[](Arguments& given) { --given.workspace_bytes; }, "workspace_bytes is"},
  };
  for (const auto& [spoil, message] : faults) {
    Arguments arguments = call.fused_arguments();
    spoil(arguments);
    EXPECT_THAT(refusal(haloconv_plan_run(call.plan.get(), &arguments)), HasSubstr(message));
    EXPECT_EQ(call.output, Floats(5, 7)) << message;
    EXPECT_EQ(call.moments, Floats(2, 7)) << message;
  }
  FusedCall gradient("passes=d");
  EXPECT_THAT([&] { gradient.run(); }, ::testing::ThrowsMessage<Error>(HasSubstr("x2_gradient is null")));
}

}  // namespace
}  // namespace haloconv::testing
