// What must be right on every target and in every family.
#include "cases/cases.hpp"

#include <atomic>
#include <cmath>
#include <future>
#include <mutex>

#include "core/problem_text.hpp"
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
    // One batch keeps all cores busy.
    static std::once_flag compiled;
    std::call_once(compiled, [] { compile_ahead(all_jobs(Kind::gpu)); });
  }

  // Several jobs run at once.
  static void for_each_job(Topic topic, const std::function<void(const core::Problem&, const Target&)>& check) {
    const std::vector<Job> jobs = jobs_for(topic, GetParam());
    ASSERT_FALSE(jobs.empty());
    compile_ahead(jobs);
    std::atomic<std::size_t> next{0};
    const auto work = [&] {
      for (std::size_t i = next++; i < jobs.size(); i = next++) check(jobs[i].problem, jobs[i].target);
    };
    std::vector<std::future<void>> workers(std::min(core::this_cpu().threads, 8));
    for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
    for (std::future<void>& worker : workers) worker.get();
  }

  static void expect_right(Topic topic) {
    for_each_job(topic, [](const core::Problem& problem, const Target& target) {
      std::uint64_t seed = 0;
      for (const char letter : to_text(problem) + target.config) seed = scramble(seed, letter) % 1000000;
      EXPECT_TRUE(is_exact(problem, target, {.seed = seed}));
      EXPECT_TRUE(is_exact(problem, target, {.seed = seed + 1, .alpha = 0.5, .beta = -2, .prepack = true}));
      EXPECT_TRUE(confines_nan(problem, target, seed + 2));
    });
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
  for_each_job(Topic::huge,
               [](const core::Problem& problem, const Target& target) { EXPECT_TRUE(is_exact(problem, target)); });
}

TEST_P(Cases, RealValuesAreAccurateAndRepeatBitForBit) {
  for_each_job(Topic::precision, [](const core::Problem& problem, const Target& target) {
    EXPECT_TRUE(is_accurate_and_repeatable(problem, target));
  });
}

TEST_P(Cases, OneTensorAsBothOperands) {
  for_each_job(Topic::shared_operand, [](const core::Problem& problem, const Target& target) {
    Experiment experiment(problem);
    experiment.fill_with_integers();
    experiment.share_image();
    EXPECT_TRUE(is_exact(experiment, target));
  });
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
  for_each_job(Topic::extremes, [](const core::Problem& problem, const Target& target) {
    if (problem.dtype != DType::f16) return;
    const auto run = [&](std::array<double, 3> terms, double bias) {
      Experiment experiment(problem);
      fill(experiment.image(), 0);
      fill(experiment.other(), 1);
      fill(experiment.bias(), bias);
      for (int i = 0; i < 3; ++i) experiment.image().set({0, 0, 0, 2, 2 + i}, terms[i]);
      EXPECT_TRUE(is_exact(experiment, target));
      return std::pair{count_of(experiment.output(), [](double value) { return value == 60000; }),
                       count_of(experiment.output(), [](double value) { return std::isinf(value); })};
    };
    EXPECT_GT(run({60000, 60000, -60000}, 0).first, 0);
    EXPECT_GT(run({60000, 60000, 0}, 0).second, 0);
    if (problem.pass != Pass::forward) return;
    const auto [sixty_thousands, infinities] = run({60000, 60000, 0}, -60000);
    EXPECT_GT(sixty_thousands, 0);
    EXPECT_EQ(infinities, 0);
  });
}

TEST_P(Cases, SubnormalsSurvive) {
  for_each_job(Topic::extremes, [](const core::Problem& problem, const Target& target) {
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
  });
}

TEST_P(Cases, InfinityInTheFilterAgainstARealZeroIsNan) {
  for_each_job(Topic::infinity, [](const core::Problem& problem, const Target& target) {
    Experiment experiment(problem);
    experiment.fill_with_integers();
    experiment.other().set({1, 0, 0, 0, 1}, HUGE_VAL);
    experiment.image().set({0, 0, 0, 0, 3}, 0);
    EXPECT_TRUE(is_exact(experiment, target));
    EXPECT_TRUE(std::isnan(experiment.output().get({0, 1, 0, 0, 2})));
    EXPECT_TRUE(std::isinf(experiment.output().get({0, 1, 0, 0, 3})));
  });
}

INSTANTIATE_TEST_SUITE_P(On, Cases, ::testing::Values(Kind::cpu, Kind::emulator, Kind::gpu),
                         [](const auto& test) { return name_of(test.param); });

}  // namespace
}  // namespace haloconv::testing
