#include <gmock/gmock.h>

#include <cstring>
#include <functional>
#include <thread>

#include "api/host_call.hpp"
#include "haloconv/norm.hpp"

namespace haloconv::testing {
namespace {

using ::testing::HasSubstr;
using Floats = std::vector<float>;

std::string refusal(haloconv_status status) {
  return status == HALOCONV_INVALID_ARGUMENT ? haloconv_last_error() : "status " + std::to_string(status);
}

std::string planning_refusal(const haloconv_problem* problem, const haloconv_options& options = cpu_options()) {
  auto* plan = reinterpret_cast<haloconv_plan*>(1);
  std::string message = refusal(haloconv_plan_create(problem, &options, &plan));
  EXPECT_EQ(plan, nullptr);
  return message;
}

Floats result_of(const std::string& layer, const Floats& y, double alpha = 1, double beta = 0) {
  HostCall call("c=1 k=1 input=3 filter=2 bias=1 " + layer);
  call.x = {1, 2, 3};
  call.w = {10, 1};
  call.bias = {100};
  call.y = y;
  return call.run(alpha, beta);
}

TEST(Api, RunsEveryPass) {
  EXPECT_EQ(result_of("passes=f", {}), (Floats{112, 123}));
  EXPECT_EQ(result_of("passes=f", {}, 2, -1), (Floats{117, 139}));
  EXPECT_EQ(result_of("passes=d", {4, 5}), (Floats{40, 54, 5}));
  EXPECT_EQ(result_of("passes=w", {4, 5}), (Floats{14, 23}));
  EXPECT_EQ(result_of("passes=b", {4, 5}), (Floats{9}));
}

TEST(Api, RunsEveryPassOfATransposedLayer) {
  EXPECT_EQ(result_of("transposed=1 passes=f", {}), (Floats{110, 121, 132, 103}));
  EXPECT_EQ(result_of("transposed=1 passes=d", {4, 5, 6, 7}), (Floats{45, 56, 67}));
  EXPECT_EQ(result_of("transposed=1 passes=w", {4, 5, 6, 7}), (Floats{32, 38}));
  EXPECT_EQ(result_of("transposed=1 passes=b", {4, 5, 6, 7}), (Floats{22}));
}

TEST(Api, EmptyTensorsMayBeNull) {
  HostCall forward("n=0 c=1 k=1 input=3 filter=2");
  ASSERT_EQ(forward.arguments().output, nullptr);
  EXPECT_NO_THROW(forward.run());
  HostCall gradient("n=0 c=1 k=1 input=3 filter=2 passes=w");
  ASSERT_EQ(gradient.arguments().x, nullptr);
  EXPECT_EQ(gradient.run(), (Floats{0, 0}));
}

TEST(Api, StructsAreInTheUsersRank) {
  Problem problem("n=2 c=6 k=4 groups=2 input=5x7 filter=2x3 pad=0x1 pad_end=1x2 x_strides=999x1x77x11");
  EXPECT_EQ(problem.rank, 2);
  EXPECT_EQ(problem.input[1], 7);
  EXPECT_EQ(problem.pad_end[0], 1);
  EXPECT_EQ(problem.x_strides[2], 77);
  EXPECT_EQ(problem.sizes(HALOCONV_W), (std::vector<std::int64_t>{4, 3, 2, 3}));
  EXPECT_EQ(problem.strides(HALOCONV_X), (std::vector<std::int64_t>{999, 1, 77, 11}));
  // Entries past the rank mean nothing, and the output's strides need not be chosen yet.
  problem.stride[2] = problem.x_strides[4] = -1;
  std::memset(problem.y_strides, 0, sizeof problem.y_strides);
  EXPECT_EQ(problem.sizes(HALOCONV_Y), (std::vector<std::int64_t>{2, 4, 5, 8}));
}

TEST(Api, DescribesAPlanWithOrWithoutMakingIt) {
  const HostCall call("c=1 k=1 input=3 filter=2");
  EXPECT_EQ(call.plan.device(), HALOCONV_DEVICE_CPU);
  EXPECT_THAT(call.plan.describe(), HasSubstr(R"({"problem": "n=1 c=1 k=1 input=3 filter=2 )"));
  const Options options = cpu_options();
  const char* description = nullptr;
  ASSERT_EQ(haloconv_problem_describe(&call.problem, &options, &description), HALOCONV_OK);
  EXPECT_EQ(description, call.plan.describe());
}

TEST(Api, APackedFilterGivesTheSameResult) {
  HostCall call("c=32 k=32 input=9x9 filter=3 layout=last");
  for (std::size_t at = 0; at < call.w.size(); ++at) call.w[at] = static_cast<float>(at % 7);
  const Floats expected = call.run();
  // One byte more, since a plan that packs nothing must ignore the pointer.
  std::vector<char> packed(call.plan.packed_filter_bytes() + 1);
  call.plan.pack_filter(call.w.data(), packed.data(), packed.size());
  call.output.assign(call.output.size(), 0);
  Arguments arguments = call.arguments();
  arguments.packed_filter = packed.data();
  if (call.plan.packed_filter_bytes() > 0) arguments.w = nullptr;
  call.plan.run(arguments);
  EXPECT_EQ(call.output, expected);
}

TEST(Api, ARefusedCallTouchesNoOutput) {
  HostCall call("c=2 k=2 input=8 filter=3 pad=1 bias=1");
  const Floats before = call.output;
  const std::pair<std::function<void(Arguments&)>, const char*> faults[] = {
      {[](Arguments& given) { given.x = nullptr; }, "x is null"},
      {[](Arguments& given) { given.w = nullptr; }, "w is null"},
      {[](Arguments& given) { given.bias = nullptr; }, "bias is null"},
      {[](Arguments& given) { given.output = nullptr; }, "output is null"},
      {[](Arguments& given) { given.x = static_cast<const char*>(given.x) + 2; }, "multiple of 4 bytes"},
      {[](Arguments& given) { given.x = given.output; }, "overlaps x"},
      {[&](Arguments& given) { given.bias = &call.output.back(); }, "overlaps bias"},
      {[](Arguments& given) { given.struct_size = 0; }, "arguments->struct_size is 0"},
  };
  for (const auto& [spoil, message] : faults) {
    Arguments arguments = call.arguments();
    spoil(arguments);
    EXPECT_THAT(refusal(haloconv_plan_run(call.plan.get(), &arguments)), HasSubstr(message));
    EXPECT_EQ(call.output, before) << message;
  }
}

TEST(Api, OneBufferMayHoldBothChannelSlices) {
  HostCall call("c=2 k=1 input=3 filter=1 x_strides=0x1x3 y_strides=0x1x3");
  Floats buffer{1, 2, 0, 3, 4, 0, 5, 6, 0};
  Arguments arguments = call.arguments();
  arguments.x = buffer.data();
  arguments.output = &buffer[1];
  EXPECT_THAT(refusal(haloconv_plan_run(call.plan.get(), &arguments)), HasSubstr("overlaps x"));
  arguments.output = &buffer[2];
  call.plan.run(arguments);
  EXPECT_EQ(buffer, (Floats{1, 2, 3, 3, 4, 7, 5, 6, 11}));
}

TEST(Api, OneTensorMayBeInputAndFilter) {
  HostCall call("c=1 k=1 input=2 filter=2");
  call.x = {3, 4};
  Arguments arguments = call.arguments();
  arguments.w = arguments.x;
  call.plan.run(arguments);
  EXPECT_EQ(call.output, Floats{25});
}

TEST(Api, RefusesFieldsOutsideTheirRange) {
  const Problem valid("c=1 k=1 input=3 filter=2");
  const std::pair<std::int32_t haloconv_problem::*, std::string> fields[] = {
      {&Problem::pass, "pass"}, {&Problem::dtype, "dtype"}, {&Problem::layout, "layout"},
      {&Problem::math, "math"}, {&Problem::rank, "rank"},   {&Problem::transposed, "transposed"},
      {&Problem::bias, "bias"}, {&Problem::align, "align"}};
  for (const auto& [field, name] : fields) {
    for (const int value : {-1, 5}) {
      Problem problem = valid;
      problem.*field = value;
      EXPECT_THAT(planning_refusal(&problem), HasSubstr(name + " is " + std::to_string(value)));
    }
  }
  Options options = cpu_options();
  options.config = "absent";
  EXPECT_THAT(planning_refusal(&valid, options), HasSubstr("config is 'absent'"));
  options.threads = -1;
  EXPECT_THAT(planning_refusal(&valid, options), HasSubstr("threads is -1"));
  options.device = -3;
  EXPECT_THAT(planning_refusal(&valid, options), HasSubstr("device is -3"));
}

TEST(Api, RefusesNullHandlesAndStructs) {
  HostCall call("c=1 k=1 input=3 filter=2");
  const Arguments arguments = call.arguments();
  EXPECT_THAT(planning_refusal(nullptr), HasSubstr("problem is null"));
  EXPECT_THAT(refusal(haloconv_plan_create(&call.problem, nullptr, nullptr)), HasSubstr("plan is null"));
  EXPECT_THAT(refusal(haloconv_plan_run(nullptr, &arguments)), HasSubstr("plan is null"));
  EXPECT_THAT(refusal(haloconv_plan_run(call.plan.get(), nullptr)), HasSubstr("arguments is null"));
  EXPECT_THAT(refusal(haloconv_problem_parse(nullptr, &call.problem)), HasSubstr("text is null"));
  EXPECT_THAT(refusal(haloconv_problem_parse("c=1 k=1 input=1 filter=1", nullptr)), HasSubstr("problem is null"));
  EXPECT_EQ(haloconv_plan_workspace_bytes(nullptr), 0U);
  haloconv_plan_destroy(nullptr);
}

TEST(Api, ServesANewerCallerUnlessItUsesANewField) {
  struct {
    haloconv_problem problem = HALOCONV_PROBLEM_INIT;
    std::int64_t fusion = 99;
  } newer;
  newer.problem.struct_size = sizeof newer;
  ASSERT_EQ(haloconv_problem_parse("c=1 k=1 input=3 filter=2", &newer.problem), HALOCONV_OK);
  EXPECT_EQ(newer.problem.struct_size, sizeof newer);
  EXPECT_EQ(newer.fusion, 0);
  EXPECT_NO_THROW(Plan(newer.problem, cpu_options()));
  newer.fusion = 1;
  EXPECT_THAT(planning_refusal(&newer.problem), HasSubstr("newer fields must be zero"));
  newer.problem.struct_size = sizeof(void*);
  EXPECT_THAT(planning_refusal(&newer.problem), HasSubstr("problem->struct_size is 8"));
}

TEST(Api, ServesACallerBuiltWithTheFirstRelease) {
  haloconv_problem older = HALOCONV_PROBLEM_INIT;
  older.struct_size = offsetof(haloconv_problem, fp8);
  older.fp8 = 99;
  ASSERT_EQ(haloconv_problem_parse("c=1 k=1 input=3 filter=2", &older), HALOCONV_OK);
  EXPECT_EQ(older.fp8, 99);
  EXPECT_NO_THROW(Plan(older, cpu_options()));

  HostCall call("c=1 k=1 input=3 filter=2");
  Arguments arguments = call.arguments();
  arguments.struct_size = offsetof(haloconv_arguments, x_scale);
  EXPECT_EQ(haloconv_plan_run(call.plan.get(), &arguments), HALOCONV_OK);
  EXPECT_EQ(call.output, (Floats{2, 2}));
}

TEST(Api, Fp8NeedsItsScales) {
  constexpr std::uint8_t kTwo = 0x40;
  HostCall<std::uint8_t> call("c=1 k=2 input=2 filter=2 dtype=f32 fp8=channel", kTwo);
  const Floats scales{0.5, 1, 10};
  Floats y(2);
  Arguments arguments = call.arguments();
  arguments.output = y.data();
  EXPECT_THAT(refusal(haloconv_plan_run(call.plan.get(), &arguments)), HasSubstr("x_scale is null"));
  arguments.x_scale = scales.data();
  EXPECT_THAT(refusal(haloconv_plan_run(call.plan.get(), &arguments)), HasSubstr("w_scale is null"));
  arguments.w_scale = &scales[1];
  call.plan.run(arguments);
  EXPECT_EQ(y, (Floats{4, 40}));
}

// Built programs rely on these. New fields go after them.
TEST(Api, KeepsTheLayoutOfTheFirstRelease) {
  EXPECT_EQ(offsetof(haloconv_problem, x2_strides), 464U);
  EXPECT_EQ(offsetof(haloconv_options, config), 24U);
  EXPECT_EQ(offsetof(haloconv_arguments, moments), 136U);
}

Problem filled_in() {
  Problem problem;
  problem.rank = 2;
  problem.c = problem.k = 2;
  for (const int axis : {0, 1}) {
    problem.input[axis] = 6;
    problem.filter[axis] = 3;
  }
  return problem;
}

TEST(Api, RefusesAnUnsetFieldByNameWhereItMatters) {
  using Change = std::function<void(Problem&)>;
  const std::tuple<Change, const char*, Change> cases[] = {
      {[](Problem& p) { p.pad[1] = 1; }, "pad_end[1] is unset", [](Problem& p) { p.pad_end[1] = 0; }},
      {[](Problem& p) { p.pad[0] = -1; }, "pad_end[0] is unset", [](Problem& p) { p.pad_end[0] = -1; }},
      {[](Problem& p) { p.pad_end[0] = p.pad_mode[0] = 1; }, "pad_mode_end[0] is unset",
       [](Problem& p) { p.pad_mode_end[0] = HALOCONV_PAD_ZEROS; }},
      {[](Problem& p) { p.activation = HALOCONV_LEAKY_RELU; }, "slope is unset", [](Problem& p) { p.slope = 0; }},
      {[](Problem& p) { p.input_activation = HALOCONV_LEAKY_RELU; }, "input_slope is unset",
       [](Problem& p) { p.input_slope = 0; }},
      {[](Problem& p) {
         haloconv_problem_shape(&p, HALOCONV_W, nullptr, p.w_strides);
         haloconv_problem_shape(&p, HALOCONV_Y, nullptr, p.y_strides);
         p.layout = HALOCONV_STRIDED;
       },
       "x_strides[1] is unset", [](Problem& p) { std::fill_n(p.x_strides + 1, 3, 0); }},
  };
  for (const auto& [forget, message, remember] : cases) {
    Problem problem = filled_in();
    forget(problem);
    EXPECT_THAT(planning_refusal(&problem), HasSubstr(message));
    remember(problem);
    EXPECT_NO_THROW(Plan(problem, cpu_options())) << message;
  }
}

TEST(Api, RefusesANormWithUnsetStrides) {
  NormProblem norm;
  norm.kind = HALOCONV_NORM_SCALE;
  norm.layout = HALOCONV_STRIDED;
  norm.c = 4;
  norm.y_strides[1] = 1;
  EXPECT_THAT([&] { NormPlan(norm, cpu_options()); },
              ::testing::ThrowsMessage<Error>(HasSubstr("x_strides[1] is unset")));
  norm.x_strides[1] = 0;
  EXPECT_NO_THROW(NormPlan(norm, cpu_options()));
}

TEST(Api, AFieldThatDoesNotMatterMayStayUnset) {
  Problem problem = filled_in();
  EXPECT_EQ(problem.sizes(HALOCONV_Y), (std::vector<std::int64_t>{1, 2, 4, 4}));
  problem.pad[0] = 2;
  problem.pad_end[0] = 0;
  problem.pad_mode[0] = HALOCONV_PAD_REPLICATE;
  problem.activation = HALOCONV_RELU;
  EXPECT_NO_THROW(Plan(problem, cpu_options()));
  problem.layout = HALOCONV_STRIDED;
  EXPECT_EQ(problem.sizes(HALOCONV_Y), (std::vector<std::int64_t>{1, 2, 6, 4}));
}

TEST(Api, ObeysNvidiasBanOnTf32) {
  const Problem problem("c=1 k=1 input=3 filter=2 dtype=tf32");
  std::string banned = "NVIDIA_TF32_OVERRIDE=0";
  putenv(banned.data());
  EXPECT_THAT(Plan(problem, cpu_options()).describe(), HasSubstr("dtype=f32"));
  static std::string lifted = "NVIDIA_TF32_OVERRIDE=";
  putenv(lifted.data());
  EXPECT_THAT(Plan(problem, cpu_options()).describe(), HasSubstr("dtype=tf32"));
}

TEST(Api, ALongRunOnTheCpuCanBeStopped) {
  int stop = 1;
  for (const char* pass : {"f", "d", "w"}) {
    // Minutes of work.
    HostCall call(std::string("c=32 k=32 input=200000 filter=4001 pad=2000 passes=") + pass);
    const Arguments arguments = call.arguments();
    EXPECT_EQ(haloconv_plan_run_until(call.plan.get(), &arguments, &stop), HALOCONV_INTERRUPTED);
  }
  stop = 0;
  HostCall call("c=1 k=1 input=3 filter=2");
  const Arguments arguments = call.arguments();
  EXPECT_EQ(haloconv_plan_run_until(call.plan.get(), &arguments, &stop), HALOCONV_OK);
  EXPECT_EQ(call.output, (Floats{2, 2}));
}

TEST(Api, SaysWhatTheMachineLacks) {
  haloconv_plan* plan = nullptr;
  const Problem huge("c=1 k=1 input=65536x65536x65536 filter=1");
  Options options = cpu_options();
  EXPECT_EQ(haloconv_plan_create(&huge, &options, &plan), HALOCONV_OUT_OF_MEMORY);
  EXPECT_THAT(haloconv_last_error(), ::testing::ContainsRegex("needs 2.0 PiB of memory, but cpu has .+ .iB"));
  options.device = 9999;
  EXPECT_EQ(haloconv_plan_create(&huge, &options, &plan), HALOCONV_UNAVAILABLE);
}

TEST(Api, EachThreadHasItsOwnLastError) {
  EXPECT_THROW(Problem("mine=1"), Error);
  std::thread([] {
    EXPECT_STREQ(haloconv_last_error(), "");
    EXPECT_THROW(Problem("theirs=1"), Error);
  }).join();
  EXPECT_THAT(haloconv_last_error(), HasSubstr("'mine'"));
}

}  // namespace
}  // namespace haloconv::testing
