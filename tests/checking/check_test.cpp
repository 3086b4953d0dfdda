#include "checking/check.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <set>

#include "checking/bounds.hpp"
#include "checking/moments.hpp"
#include "checking/sample.hpp"
#include "core/problem_text.hpp"

namespace haloconv::checking {
namespace {

using core::Index;
using ::testing::HasSubstr;

const std::string kLayer = "n=2 c=8 k=4 input=6x7 filter=3 pad=1 ";
using Fault = std::function<void(const core::Problem&, const core::Arguments&)>;

// The CPU's result, then a fault.
Report check_with(const std::string& text, const Fault& fault, const Options& options = {}) {
  const core::Problem problem = core::parse_problem(text);
  const plan::Plan plan(problem, {.device = plan::kCpuDevice});
  const auto run = [&](const core::Arguments& arguments) {
    plan.run(arguments);
    fault(problem, arguments);
  };
  return check({.problem = problem, .workspace_bytes = plan.choice().workspace_bytes, .run = run}, options);
}

Fault add_at(Index offset, double amount) {
  return [=](const core::Problem& problem, const core::Arguments& arguments) {
    core::store_element(problem.dtype, arguments.output, offset,
                        core::load_element(problem.dtype, arguments.output, offset) + amount);
  };
}

Fault zero_at(Index offset) {
  return [=](const core::Problem& problem, const core::Arguments& arguments) {
    core::store_element(problem.dtype, arguments.output, offset, 0);
  };
}

TEST(Check, PassesCorrectResultsOfEveryTypeAndPass) {
  for (const char* dtype : {"f16", "bf16", "tf32", "f32", "f64"}) {
    for (const char* rest :
         {"bias=1", "layout=last stride=2 transposed=1 groups=2 align=8", "y_strides=900x200x20x2 align=8192"}) {
      for (const core::Problem& problem : core::parse_layer(kLayer + rest + " dtype=" + dtype, "fdwb").passes) {
        for (const Values values : {Values::real, Values::exact}) {
          const Report report = check(plan::Plan(problem, {.device = plan::kCpuDevice}), {.values = values});
          EXPECT_EQ(report.failure, "") << to_text(problem);
          EXPECT_EQ(report.compared, output_view(problem).elements());
          EXPECT_LT(report.tolerance_used, 0.5) << to_text(problem);
        }
      }
    }
  }
}

TEST(Check, FindsAnErrorJustAboveEachTypesRounding) {
  for (const auto& [dtype, amount] :
       {std::pair{"bf16", 0x1p-5}, {"f16", 0x1p-8}, {"tf32", 0x1p-5}, {"f32", 0x1p-15}, {"f64", 0x1p-44}}) {
    const Report report = check_with(kLayer + "dtype=" + dtype, add_at(42 + 7 + 3, amount));
    EXPECT_THAT(report.failure, HasSubstr("1 of 336 compared elements differ: [0, 1, 1, 3] is")) << dtype;
    EXPECT_GT(report.tolerance_used, 1);
  }
}

TEST(Check, OnExactValuesFindsOneWrongUnitInALongSum) {
  const std::string layer = "c=2 k=2 input=600x600 filter=3 dtype=bf16 passes=w";
  for (const Index offset : {0, 17, 35})
    EXPECT_FALSE(check_with(layer, add_at(offset, 1), {.values = Values::exact}).passed());
  // Thinning must leave something to sum.
  const Fault zeros = [](const core::Problem&, const core::Arguments& arguments) {
    std::memset(arguments.output, 0, 72);
  };
  EXPECT_THAT(check_with(layer, zeros, {.values = Values::exact}).failure, ::testing::ContainsRegex("^3[0-6] of 36"));
}

TEST(Check, FindsAnUnwrittenElementOutsideTheSample) {
  const Report report =
      check_with("c=1 k=3 input=500x400 filter=1 dtype=f16 layout=last", add_at(3 * 12345 + 2, NAN), {.samples = 1});
  EXPECT_EQ(report.failure, "1 of 600000 elements are unwritten or not finite, the first at [0, 2, 30, 345]");
}

TEST(Check, FindsStrayWrites) {
  EXPECT_EQ(check_with(kLayer, zero_at(336)).failure, "memory beside the output was overwritten");
  EXPECT_EQ(check_with(kLayer, zero_at(-1)).failure, "memory beside the output was overwritten");
  EXPECT_EQ(check_with(kLayer + "y_strides=900x200x20x2", zero_at(1)).failure,
            "gaps between the output's elements were overwritten");
  const Fault overrun = [](const core::Problem&, const core::Arguments& arguments) {
    static_cast<char*>(arguments.workspace)[arguments.workspace_bytes] = 0;
  };
  EXPECT_EQ(check_with(kLayer, overrun).failure, "memory beside the workspace was overwritten");
}

TEST(Checker, JudgesEachKernelOfAProblemAlone) {
  const core::Problem problem = core::parse_problem(kLayer);
  const plan::Plan plan(problem, {.device = plan::kCpuDevice});
  const Index workspace = plan.choice().workspace_bytes;
  Checker checker({.values = Values::exact});
  const auto after_a_right_one = [&](const std::function<void(const core::Arguments&)>& run) {
    const auto right = [&](const core::Arguments& arguments) { plan.run(arguments); };
    EXPECT_EQ(checker.check({.problem = problem, .workspace_bytes = workspace + 64, .run = right}).failure, "");
    return checker.check({.problem = problem, .workspace_bytes = workspace, .run = run}).failure;
  };
  EXPECT_THAT(after_a_right_one([](const core::Arguments&) {}), HasSubstr("336 of 336 elements are unwritten"));
  EXPECT_THAT(after_a_right_one([&](const core::Arguments& arguments) {
                std::memset(const_cast<void*>(arguments.x), 0, 64);
                plan.run(arguments);
              }),
              HasSubstr("elements differ"));
  EXPECT_EQ(after_a_right_one([&](const core::Arguments& arguments) {
              plan.run(arguments);
              static_cast<char*>(arguments.workspace)[workspace] = 0;
            }),
            "memory beside the workspace was overwritten");
}

TEST(Check, ComparesTheLastCornerOfAnOutputOfSeveralChunks) {
  const std::string layer = "c=1 k=1 input=2100x2100 filter=1 dtype=f64";
  EXPECT_THAT(check_with(layer, add_at(2100 * 2100 - 1, 1e-6), {.samples = 1000}).failure,
              ::testing::ContainsRegex("^1 of .* differ: .0, 0, 2099, 2099"));
}

const std::string kFusions =
    "bias=1 scaling=sample upsample=1x2 join_channels=3 pad_mode=reflect/replicate residual=1 moments=1 ";

TEST(Check, PassesCorrectResultsOfFusedProblems) {
  for (const char* dtype : {"f16", "bf16", "tf32", "f32", "f64"}) {
    for (const char* rest : {"input_activation=relu activation=leaky_relu slope=-3",
                             "input_activation=silu activation=gelu layout=last math=fast"}) {
      for (const core::Problem& problem :
           core::parse_layer(kLayer + kFusions + rest + " dtype=" + dtype, "fdwb").passes) {
        for (const Values values : {Values::real, Values::exact}) {
          const Report report = check(plan::Plan(problem, {.device = plan::kCpuDevice}), {.values = values});
          EXPECT_EQ(report.failure, "") << to_text(problem);
          EXPECT_EQ(report.compared, report.elements);
          EXPECT_LT(report.tolerance_used, 0.5) << to_text(problem);
        }
      }
    }
  }
}

TEST(Check, FindsAnyFusionThatIsLeftOutOrChanged) {
  const std::string right = kLayer + kFusions + "input_activation=silu activation=gelu dtype=f16";
  for (const auto& [from, to] : {std::pair<std::string, std::string>{"sample", "channel"},
                                 {"sample", "none"},
                                 {"silu", "gelu"},
                                 {"gelu", "silu"},
                                 {"reflect", "circular"},
                                 {"replicate", "zeros"},
                                 {"residual=1", ""},
                                 {"moments=1", ""}}) {
    const std::string wrong = std::string(right).replace(right.find(from), from.size(), to);
    const plan::Plan plan(core::parse_problem(wrong), {.device = plan::kCpuDevice});
    const Subject subject{.problem = core::parse_problem(right),
                          .workspace_bytes = plan.choice().workspace_bytes,
                          .run = [&](const core::Arguments& arguments) { plan.run(arguments); }};
    for (const Values values : {Values::real, Values::exact})
      EXPECT_FALSE(check(subject, {.values = values}).passed()) << wrong;
  }
}

TEST(Check, FindsFaultsInTheOtherOutputs) {
  const auto add_to = [](core::Role role, Index offset) -> Fault {
    return [=](const core::Problem&, const core::Arguments& arguments) {
      float& element = static_cast<float*>(const_cast<void*>(pointer_of(arguments, role)))[offset];
      element = std::isnan(element) ? 0 : element + 0.001F;
    };
  };
  const std::string layer = kLayer + kFusions;
  EXPECT_THAT(check_with(layer, add_to(core::Role::moments, 13)).failure, HasSubstr("the moments of [1, 2] are"));
  EXPECT_EQ(check_with(layer, add_to(core::Role::moments, 16)).failure, "memory beside the moments was overwritten");
  EXPECT_THAT(check_with(layer + "passes=d", add_to(core::Role::x2_gradient, 15)).failure,
              HasSubstr("x2_gradient[0, 0, 1, 1] is"));
}

TEST(Check, AllowsFastMathTwoAndAHalfTimesTheErrorOfStrictMath) {
  const std::string layer = "n=2 c=8 k=16 input=12x12 filter=3 pad=1 dtype=f16 math=fast";
  // Moves one element in so many to the next value of f16. That adds the squared error of 12 roundings.
  const auto disturbed = [&](Index one_in) {
    return check_with(layer, [=](const core::Problem& problem, const core::Arguments& arguments) {
      auto* bits = static_cast<std::uint16_t*>(arguments.output);
      for (Index i = 0; i < output_view(problem).elements(); i += one_in) bits[i] ^= 1;
    });
  };
  const double strict = check_with(layer, add_at(0, 0)).relative_error;
  const Report within = disturbed(3), beyond = disturbed(2);
  EXPECT_NEAR(within.relative_error / strict, 2.25, 0.15);
  EXPECT_EQ(within.failure, "");
  EXPECT_NEAR(beyond.relative_error / strict, 2.65, 0.1);
  EXPECT_THAT(beyond.failure, HasSubstr("and fast math allows"));
}

TEST(Moments, MayUnderflowButNotVanish) {
  const auto fault_of_no_variance = [](double value) {
    Moments moments;
    moments.add(value);
    moments.add(-value);
    return moments.fault_of(core::DType::bf16, 0, 0);
  };
  EXPECT_EQ(fault_of_no_variance(1e-32), "");
  EXPECT_THAT(fault_of_no_variance(1e-20), HasSubstr("and 1e-40 within"));
}

TEST(Sample, IsDistinctSeededAndRichInEdges) {
  const core::View view{{3, 50, 60, 70, 80}, {50 * 60 * 70 * 80, 1, 70 * 80 * 50, 80 * 50, 50}};
  const std::vector<Sample> samples = sample_of(view, 2000, 1);
  std::set<Index> offsets;
  int in_last_column = 0;
  for (const Sample& sample : samples) {
    offsets.insert(sample.offset);
    EXPECT_EQ(position_at(view, sample.offset), sample.position);
    in_last_column += sample.position[4] == 79 ? 1 : 0;
  }
  EXPECT_EQ(offsets.size(), samples.size());
  EXPECT_GT(samples.size(), 1900U);
  EXPECT_GT(in_last_column, 100);
  EXPECT_EQ(samples[900].offset, sample_of(view, 2000, 1)[900].offset);
  EXPECT_NE(samples[900].offset, sample_of(view, 2000, 2)[900].offset);
}

TEST(Pattern, SpansMoreThanMemoryAndDiffersWhereAnOffsetWraps) {
  const Pattern pattern(
      core::DType::f32, Index{1} << 34, [](std::uint64_t bits) { return 1 + bits % 1000003; }, 1, 0);
  const auto* values = static_cast<const float*>(pattern.data());
  for (const Index offset : {Index{1} << 32, Index{3} << 32, (Index{1} << 34) - 1}) {
    EXPECT_GE(values[offset], 1);
    for (const int bits : {29, 30, 31, 32}) EXPECT_NE(values[offset], values[offset - (Index{1} << bits)]);
  }
}

TEST(Workload, RealValuesAreNeverZero) {
  const core::Problem problem = core::parse_problem("c=1 k=1 input=3000x3000 filter=1 dtype=f16 passes=b");
  const Workload workload(problem, plan::kCpuDevice, 0, Values::real, 1);
  const auto* y = static_cast<const std::uint16_t*>(workload.on_device().y);
  EXPECT_EQ(std::count_if(y, y + 9'000'000, [](std::uint16_t bits) { return (bits & 0x7fff) == 0; }), 0);
  EXPECT_EQ(std::memcmp(y, workload.on_host().y, 18'000'000), 0);
}

}  // namespace
}  // namespace haloconv::checking
