// What must be right on every target and in every family.
#include "cases/cases.hpp"

#include <atomic>
#include <cmath>

#include "support/exact.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

using core::DType;
using core::Index;
using core::Pass;

class Cases : public ::testing::TestWithParam<Kind> {
 protected:
  void SetUp() override {
    if (GetParam() != Kind::gpu) return;
    if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
    // One batch keeps all cores busy. After the first test, it finds every kernel made.
    compile_ahead(all_jobs(Kind::gpu));
  }

  static std::vector<Job> jobs(Topic topic) {
    std::vector<Job> jobs = jobs_for(topic, GetParam());
    EXPECT_FALSE(jobs.empty());
    compile_ahead(jobs);
    return jobs;
  }

  static void expect_right(Topic topic) {
    std::uint64_t seed = 0;
    for (const auto& [problem, target] : jobs(topic)) {
      EXPECT_TRUE(is_exact(problem, target, {.seed = ++seed}));
      EXPECT_TRUE(is_exact(problem, target, {.seed = ++seed, .alpha = 0.5, .beta = -2, .prepack = true}));
      EXPECT_TRUE(confines_nan(problem, target, ++seed));
    }
  }
};

TEST_P(Cases, EmptyBatch) { expect_right(Topic::empty); }
TEST_P(Cases, Layouts) { expect_right(Topic::layouts); }
TEST_P(Cases, Views) { expect_right(Topic::views); }
TEST_P(Cases, Geometry) { expect_right(Topic::geometry); }
TEST_P(Cases, Transposed) { expect_right(Topic::transposed); }
TEST_P(Cases, ChannelsAndGroups) { expect_right(Topic::channels); }
TEST_P(Cases, RandomProblems) { expect_right(Topic::random); }

TEST_P(Cases, HugeSizes) {
  for (const auto& [problem, target] : jobs(Topic::huge)) EXPECT_TRUE(is_exact(problem, target));
}

TEST_P(Cases, RealValuesAreAccurateAndRepeatBitForBit) {
  for (const auto& [problem, target] : jobs(Topic::precision)) EXPECT_TRUE(is_accurate_and_repeatable(problem, target));
}

TEST_P(Cases, OneTensorAsBothOperands) {
  for (const auto& [problem, target] : jobs(Topic::shared_operand)) {
    Experiment experiment(problem);
    experiment.fill_with_integers();
    experiment.share_image();
    EXPECT_TRUE(is_exact(experiment, target));
  }
}

void fill(Array& array, double value) {
  array.fill([value](Index) { return value; });
}

Index count_of(const Array& array, bool (*matches)(double)) {
  std::atomic<Index> count{0};
  array.for_each([&](const Position& at, int) { count += matches(array.get(at)) ? 1 : 0; });
  return count;
}

// Against a filter of ones, each run of neighbours in the image is summed by some output.
TEST_P(Cases, HalfSumsDoNotOverflowOnTheWay) {
  for (const auto& [problem, target] : jobs(Topic::extremes)) {
    if (problem.dtype != DType::f16) continue;
    const auto run = [&job_problem = problem, &job_target = target](std::array<double, 3> terms, double bias) {
      Experiment experiment(job_problem);
      fill(experiment.image(), 0);
      fill(experiment.other(), 1);
      fill(experiment.bias(), bias);
      for (int i = 0; i < 3; ++i) experiment.image().set({0, 0, 0, 2, 2 + i}, terms[i]);
      EXPECT_TRUE(is_exact(experiment, job_target));
      return std::pair{count_of(experiment.output(), [](double value) { return value == 60000; }),
                       count_of(experiment.output(), [](double value) { return std::isinf(value); })};
    };
    EXPECT_GT(run({60000, 60000, -60000}, 0).first, 0);
    EXPECT_GT(run({60000, 60000, 0}, 0).second, 0);
    if (problem.pass != Pass::forward) continue;
    const auto [sixty_thousands, infinities] = run({60000, 60000, 0}, -60000);
    EXPECT_GT(sixty_thousands, 0);
    EXPECT_EQ(infinities, 0);
  }
}

TEST_P(Cases, SubnormalsSurvive) {
  for (const auto& [problem, target] : jobs(Topic::extremes)) {
    // The exponent of each type's least value. A tf32 operand keeps ten bits of fraction.
    constexpr std::array kLeast{-24, -133, -136, -149, -1074};
    const int exponent = kLeast[static_cast<int>(problem.dtype)];
    Experiment experiment(problem);
    experiment.fill_with_integers();
    for (Array* array : {&experiment.image(), &experiment.bias()}) {
      array->for_each([&](const Position& at, int) { array->set(at, std::ldexp(array->get(at), exponent)); });
    }
    EXPECT_TRUE(is_exact(experiment, target));
    EXPECT_GT(count_of(experiment.output(), [](double value) { return value != 0; }), 0);
  }
}

TEST_P(Cases, InfinityInTheFilterAgainstARealZeroIsNan) {
  for (const auto& [problem, target] : jobs(Topic::infinity)) {
    Experiment experiment(problem);
    experiment.fill_with_integers();
    experiment.other().set({1, 0, 0, 0, 1}, HUGE_VAL);
    experiment.image().set({0, 0, 0, 0, 3}, 0);
    EXPECT_TRUE(is_exact(experiment, target));
    EXPECT_TRUE(std::isnan(experiment.output().get({0, 1, 0, 0, 2})));
    EXPECT_TRUE(std::isinf(experiment.output().get({0, 1, 0, 0, 3})));
  }
}

std::string name_of(const ::testing::TestParamInfo<Kind>& test) {
  return test.param == Kind::cpu ? "cpu" : test.param == Kind::emulator ? "emulator" : "gpu";
}

INSTANTIATE_TEST_SUITE_P(On, Cases, ::testing::Values(Kind::cpu, Kind::emulator, Kind::gpu), name_of);

}  // namespace
}  // namespace haloconv::testing
