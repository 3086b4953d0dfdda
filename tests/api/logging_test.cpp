#include <gmock/gmock.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <limits>

#include "api/host_call.hpp"
#include "core/dtype.hpp"
#include "cuda/gpu.hpp"
#include "cuda/graph.hpp"

namespace haloconv::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::string log_of(const char* level, const std::function<void()>& calls) {
  setenv("HALOCONV_LOG", level, 1);
  ::testing::internal::CaptureStderr();
  calls();
  unsetenv("HALOCONV_LOG");
  return ::testing::internal::GetCapturedStderr();
}

void two_calls() {
  HostCall call("c=2 k=2 input=8 filter=3 pad=1");
  call.run();
  call.run(0.5, 1);
}

TEST(Log, IsSilentUnlessAsked) {
  for (const char* level : {"", "0", "off"}) EXPECT_EQ(log_of(level, two_calls), "");
}

TEST(Log, HasOneLineForEachCall) {
  const std::string line =
      "haloconv check 'n=1 c=2 k=2 input=8 filter=3 stride=1 pad=1 dtype=f32 layout=first passes=f' --device cpu "
      "--config '[^']+'  # kernel=[a-z0-9_]+ tensor_cores=no";
  EXPECT_THAT(log_of("1", two_calls), ::testing::MatchesRegex(line + "\n" + line + " alpha=0.5 beta=1\n"));
}

TEST(Log, GivesReasonsAtLevelTwo) {
  EXPECT_THAT(log_of("2", two_calls), ContainsRegex("^# plan for n=1 c=2 .*\n#   [a-z0-9_]+: chosen as "));
}

TEST(Log, IsAScriptThatReplaysTheCalls) {
  const std::string script = log_of("2", [] {
    HostCall("c=2 k=4 groups=2 input=5x6 filter=2x3 pad=-1x1 pad_end=2 stride=2 transposed=1 bias=1").run();
    HostCall("c=2 k=2 input=8 filter=3 x_strides=99x1x3 align=4 passes=w").run();
    HostCall(
        "c=2 k=2 input=4x5 filter=3 pad=1 pad_mode=reflect/circular upsample=1x2 activation=leaky_relu slope=0.1 "
        "math=fast")
        .run();
    HostCall("n=0 c=2 k=2 input=8 filter=3").run();
  });
  ASSERT_EQ(setenv("PROGRAM_FOLDER", HALOCONV_PROGRAM_FOLDER, 1), 0);
  int status = 0;
  const std::string replayed = log_of("2", [&] {
    FILE* const shell = popen("PATH=\"$PROGRAM_FOLDER\" /bin/sh -e >/dev/null", "w");
    std::fputs(script.c_str(), shell);
    status = pclose(shell);
  });
  EXPECT_EQ(status, 0) << replayed;
  for (std::size_t at = 0; (at = script.find("haloconv check", at)) != std::string::npos; ++at) {
    EXPECT_THAT(replayed, HasSubstr(script.substr(at, script.find('\n', at) - at)));
  }
}

// A process reports only once, so each case has its own.
void expect_report(const std::function<void()>& calls, const ::testing::Matcher<const std::string&>& report) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto checked_calls = [&] {
    setenv("HALOCONV_CHECK_NUMERICS", "1", 1);
    calls();
    std::_Exit(0);
  };
  EXPECT_EXIT(checked_calls(), ::testing::ExitedWithCode(0), report);
}

TEST(Numerics, NamesOnlyTheFirstBadCall) {
  const auto calls = [] {
    HostCall call("c=2 k=2 input=4x5 filter=2 layout=last");
    call.run();
    call.x[(3 * 5 + 4) * 2 + 1] = kNan;
    call.run();
    call.run();
  };
  expect_report(calls,
                ::testing::AllOf(HasSubstr("call 2 is the first whose output is not finite: output[0, 0, 2, 3] is NaN. "
                                           "Bad input: x[0, 1, 3, 4] is NaN.\nhaloconv check 'n=1 c=2 k=2 input=4x5 "),
                                 Not(HasSubstr("call 3"))));
}

TEST(Numerics, TellsOverflowFromANanThatTheStrideSkips) {
  const auto calls = [] {
    HostCall<std::uint16_t> call("c=1 k=1 input=3 filter=2 stride=2 dtype=f16", core::to_f16(1));
    call.x = {core::to_f16(60000), core::to_f16(60000), core::to_f16(kNan)};
    call.run();
  };
  expect_report(calls, HasSubstr("output[0, 0, 0] is Inf. Overflow: its true value, 120000, does not fit f16."));
}

TEST(Numerics, FindsOverflowInFloat64) {
  expect_report([] { HostCall<double>("c=1 k=1 input=2 filter=2 dtype=f64", 1e200).run(); },
                HasSubstr("Overflow: every input is finite"));
}

TEST(Numerics, BlamesTheBias) {
  const auto calls = [] {
    HostCall call("c=1 k=2 input=2 filter=2 bias=1");
    call.bias[1] = -kInfinity;
    call.run();
  };
  expect_report(calls, HasSubstr("Bad input: bias[1] is -Inf."));
}

TEST(Numerics, BlamesTheOperandsOfFusions) {
  const auto calls = [] {
    HostCall call("c=2 k=1 input=2 filter=2 scaling=channel activation=relu");
    const float scale[] = {1, 1}, shift[] = {0, kNan};
    Arguments arguments = call.arguments();
    arguments.scale = scale;
    arguments.shift = shift;
    call.plan.run(arguments);
  };
  expect_report(calls, HasSubstr("Bad input: shift[1] is NaN."));
}

TEST(Numerics, BlamesTheOldOutputOnlyIfItIsRead) {
  const auto calls = [] {
    HostCall call("c=1 k=2 input=2 filter=2 passes=b");
    for (const double beta : {0, 1}) {
      call.output[1] = kNan;
      call.run(1, beta);
    }
  };
  expect_report(calls, ContainsRegex("call 2 .*Bad input: beta is 1, and before the call output\\[1\\] is NaN"));
}

TEST(Numerics, IgnoresTheGapsOfAView) {
  const auto calls = [] {
    HostCall call("c=1 k=1 input=3 filter=1 y_strides=0x0x2");
    call.output.assign(call.output.size(), kNan);
    call.run();
  };
  expect_report(calls, ::testing::IsEmpty());
}

// A captured call is not counted, and waiting for its stream would have broken the capture.
void capture_and_then_run_on_gpu() {
  const float ones[4] = {1, 1, 1, 1}, spoiled[4] = {1, 1, kInfinity, 1};
  cuda::DeviceMemory x(0, sizeof spoiled), w(0, sizeof ones), y(0, sizeof ones);
  x.upload(spoiled, sizeof spoiled);
  w.upload(ones, sizeof ones);
  Options options;
  options.device = 0;
  options.workspace_limit = 0;
  const Plan plan(Problem("c=1 k=1 input=4 filter=1"), options);
  Arguments arguments;
  arguments.x = x.data();
  arguments.w = w.data();
  arguments.output = y.data();

  const cuda::DeviceScope scope(0);
  const cuda::Owned stream = cuda::make_stream();
  arguments.stream = stream.get();
  cuda::capture(stream.get(), [&](void* /*stream*/) { plan.run(arguments); });
  std::fputs("captured\n", stderr);
  plan.run(arguments);
}

TEST(Numerics, StandsAsideWhileAGraphIsCaptured) {
  if (const std::string obstacle = cuda::why_unusable(0); !obstacle.empty()) GTEST_SKIP() << obstacle;
  expect_report(capture_and_then_run_on_gpu, ContainsRegex("captured\n.*call 1 .*Bad input: x\\[0, 0, 2\\] is Inf"));
}

}  // namespace
}  // namespace haloconv::testing
