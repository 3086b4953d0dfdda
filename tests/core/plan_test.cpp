#include <algorithm>

#include "core/problem_text.hpp"
#include "core/refusal.hpp"
#include "plan/choice.hpp"
#include "plan/log.hpp"
#include "plan/operands.hpp"

namespace haloconv::plan {
namespace {

using core::parse_problem;
using testing::HasSubstr;
using testing::refusal_of;

const char* const kWeightGradient = "n=2 c=16 k=16 input=32x32x32 filter=3 pad=1 dtype=f16 layout=last passes=w";

TEST(Config, RoundTripsAndRefusesOtherText) {
  const core::Config config = core::parse_config("halo:stages=4,slice=32");
  EXPECT_EQ(to_text(config), "halo:slice=32,stages=4");
  EXPECT_EQ(config["slice"], 32);
  EXPECT_THAT(refusal_of([&] { config["rows"]; }), HasSubstr("lacks the knob rows"));
  for (const char* text : {"", ":a=1", "halo:", "halo:a", "halo:a=b", "halo:a=1,a=2", "halo:a=1=2", "it's", "a b"}) {
    EXPECT_THAT(refusal_of([&] { core::parse_config(text); }), HasSubstr("config")) << text;
  }
}

TEST(Choice, TakesAFamilysFirstCandidateAndExplainsEveryOther) {
  for (const Device& device : {Device{core::this_cpu()}, Device{core::typical_gpu("sm_90")}}) {
    const Choice choice = choose(parse_problem(kWeightGradient), device);
    const auto first = std::ranges::find(choice.verdicts, choice.config.family, &Verdict::family);
    ASSERT_NE(first, choice.verdicts.end());
    EXPECT_EQ(choice.config, first->candidates.configs[0]);
    for (const Verdict& verdict : choice.verdicts) {
      EXPECT_EQ(verdict.reason.empty(), verdict.family == choice.config.family) << verdict.family;
    }
  }
}

TEST(Choice, KeepsWithinTheWorkspaceLimit) {
  const core::Problem problem = parse_problem(kWeightGradient);
  const core::Gpu gpu = core::typical_gpu("sm_90");
  const Choice free = choose(problem, gpu);
  const auto needed = static_cast<std::uint64_t>(free.workspace_bytes);
  ASSERT_GT(needed, 0U);
  EXPECT_EQ(choose(problem, gpu, {needed}).config, free.config);
  EXPECT_LT(choose(problem, gpu, {needed - 1}).workspace_bytes, free.workspace_bytes);
  EXPECT_EQ(choose(problem, gpu, {0}).workspace_bytes, 0);
  EXPECT_EQ(choose(problem, core::this_cpu(), {0}).workspace_bytes, 0);
  EXPECT_THAT(refusal_of([&] { choose(problem, gpu, {0, to_text(free.config)}); }), HasSubstr("the limit is 0"));
}

TEST(Choice, AnyCandidateCanBeForcedAndNothingElse) {
  const core::Problem problem = parse_problem(kWeightGradient);
  const core::Gpu gpu = core::typical_gpu("sm_90");
  const auto force = [&](const std::string& config) { return choose(problem, gpu, {.config = config}).config; };
  for (const Verdict& verdict : choose(problem, gpu).verdicts) {
    const auto& configs = verdict.candidates.configs;
    if (configs.empty()) {
      EXPECT_THAT(refusal_of([&] { force(verdict.family); }), HasSubstr(verdict.reason));
      continue;
    }
    EXPECT_EQ(force(verdict.family), configs[0]);
    EXPECT_EQ(force(to_text(configs.back())), configs.back());
    EXPECT_THAT(refusal_of([&] { force(verdict.family + ":absent=1"); }), HasSubstr("none of its candidates"));
  }
  EXPECT_THAT(refusal_of([&] { force("absent"); }), HasSubstr("family must be one of"));
}

TEST(Choice, AnEmptyBatchStillHasAWeightGradient) {
  for (const core::Problem& problem : core::parse_layer("n=0 c=2 k=2 input=8 filter=3 passes=fdwb").passes) {
    const bool empty = problem.pass == core::Pass::forward || problem.pass == core::Pass::data_gradient;
    EXPECT_EQ(choose(problem, core::this_cpu()).config.family == kEmptyFamily, empty);
  }
}

TEST(Log, NamesTheDeviceTheKernelAndTensorCores) {
  const Choice choice{.config = core::parse_config("halo:stages=4"), .tensor_cores = true};
  EXPECT_EQ(replay_command(parse_problem("c=1 k=2 input=8 filter=3"), 1, choice),
            "haloconv check 'n=1 c=1 k=2 input=8 filter=3 stride=1 pad=0 dtype=f32 layout=first passes=f' "
            "--device cuda:1 --config 'halo:stages=4'  # kernel=halo tensor_cores=yes");
}

// No pointer is followed, so a plan with a workspace and a packed filter can be checked without a GPU.
class OperandsTest : public ::testing::Test {
 protected:
  static void* at(std::uintptr_t address) { return reinterpret_cast<void*>(address); }
  std::string verdict(const std::function<void(core::Arguments&)>& change, bool on_gpu = true) const {
    core::Arguments arguments{.x = at(0x1000),
                              .w = at(0x2000),
                              .bias = at(0x3002),
                              .output = at(0x4000),
                              .workspace = at(0x5000),
                              .workspace_bytes = 100};
    change(arguments);
    return refusal_of([&] { operands(on_gpu).check_run(core::Call(arguments)); });
  }
  // x and y take 128 bytes each.
  static Operands operands(bool on_gpu) {
    return {parse_problem("c=8 k=8 input=8 filter=1 bias=1 dtype=f16"), on_gpu, 100, 64};
  }
};

TEST_F(OperandsTest, OnlyAGpuNeedsTheProblemsAlignment) {
  const auto offset = [](core::Arguments& arguments) { arguments.x = at(0x1002); };
  EXPECT_EQ(verdict(offset, false), "accepted");
  EXPECT_EQ(
      verdict(offset),
      "x is 0x1002, which is misaligned: it must be a multiple of 16 bytes, or the problem must set a smaller align");
}

TEST_F(OperandsTest, TheWorkspaceIsLongAlignedAndApart) {
  const auto moved_to = [&](std::uintptr_t address) {
    return verdict([&](auto& arguments) { arguments.workspace = at(address); });
  };
  EXPECT_EQ(verdict([](auto& arguments) { arguments.workspace_bytes = 99; }),
            "workspace_bytes is 99: this plan needs at least 100");
  EXPECT_THAT(moved_to(0), HasSubstr("workspace is null"));
  EXPECT_THAT(moved_to(0x5008), HasSubstr("workspace is 0x5008, which is misaligned"));
  EXPECT_THAT(moved_to(0x4070), HasSubstr("output (0x4000, 128 bytes) overlaps workspace (0x4070, 100 bytes)"));
  EXPECT_THAT(moved_to(0x1000 - 96), HasSubstr("overlaps x"));
  EXPECT_EQ(moved_to(0x4080), "accepted");
  EXPECT_EQ(moved_to(0x1000 - 112), "accepted");
}

TEST_F(OperandsTest, APackedFilterTakesThePlaceOfW) {
  const auto packed_at = [&](std::uintptr_t address) {
    return verdict([&](auto& arguments) {
      arguments.w = nullptr;
      arguments.packed_filter = at(address);
    });
  };
  EXPECT_EQ(packed_at(0x6000), "accepted");
  EXPECT_THAT(packed_at(0), HasSubstr("w is null"));
  EXPECT_THAT(packed_at(0x6004), HasSubstr("packed_filter is 0x6004"));
  EXPECT_THAT(packed_at(0x4010), HasSubstr("overlaps packed_filter"));

  const auto packing = [&](std::uintptr_t w, std::uintptr_t packed, std::uint64_t bytes) {
    return refusal_of([&] { operands(true).check_packing(at(w), at(packed), bytes); });
  };
  EXPECT_EQ(packing(0x2000, 0x6000, 64), "accepted");
  EXPECT_THAT(packing(0x2000, 0x6000, 63), HasSubstr("packed_bytes is 63"));
  EXPECT_THAT(packing(0x2000, 0x2010, 64), HasSubstr("overlaps w"));
  EXPECT_THAT(packing(0, 0x6000, 64), HasSubstr("w is null"));
}

}  // namespace
}  // namespace haloconv::plan
