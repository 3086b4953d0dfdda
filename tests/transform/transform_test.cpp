// Fast math on f16 terms, on the emulator and on a GPU where there is one.
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <map>
#include <mutex>

#include "core/error.hpp"
#include "core/problem_text.hpp"
#include "cuda/driver.hpp"
#include "plan/miniature.hpp"
#include "support/exact.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

using core::Index;
using core::Problem;

std::vector<Problem> passes_of(std::string_view layer) {
  return core::parse_layer(fmt::format("{} math=fast", layer)).passes;
}

std::string config_on(int arch, const Problem& problem, std::string_view knobs) {
  return fmt::format("{}{}:{}", arch == 90 ? "halo" : "mma",
                     problem.pass == core::Pass::weight_gradient ? "_wgrad" : "", knobs);
}

std::vector<Job> jobs_of(std::string_view layer, std::string_view knobs, int arch = 90) {
  std::vector<Job> jobs;
  for (const Problem& problem : passes_of(layer)) {
    jobs.push_back({problem, on_emulator(config_on(arch, problem, knobs), arch)});
    if (has_gpu() && cuda::gpu_at(0).arch == arch) jobs.push_back({problem, on_gpu(config_on(arch, problem, knobs))});
  }
  compile_ahead(jobs);
  return jobs;
}

void expect_right(const Job& job) {
  EXPECT_TRUE(is_exact(job.problem, job.target, {.alpha = 2, .beta = -1, .prepack = true}));
  EXPECT_TRUE(is_accurate_and_repeatable(job.problem, job.target, 2));
}

void expect_right(std::string_view layer, std::string_view knobs, int arch = 90) {
  for (const Job& job : jobs_of(layer, knobs, arch)) expect_right(job);
}

constexpr std::string_view kSixTerms = "n=2 c=40 k=36 input=5x6x10 filter=3 pad=1 bias=1 dtype=bf16";
constexpr std::string_view kTf32 = "n=2 c=40 k=36 input=5x6x10 filter=3 pad=1 bias=1 dtype=tf32 layout=last";

TEST(Terms, SixServeBf16) { expect_right(kSixTerms, "terms=6"); }

TEST(Terms, FourServeWeightGradientsInF16) {
  expect_right("n=2 c=64 k=32 input=9x14 filter=3x2 pad=2x0 dtype=f16 layout=last passes=w", "terms=4");
}

TEST(Terms, OneTakesTf32ToTheSixteenBitCores) {
  expect_right(kTf32, "terms=1");
  // On a whole card, only a large layer has Winograd's among its candidates.
  constexpr std::string_view kFused = " residual=1 activation=relu passes=f", kPaired = "halo:terms=1,winograd=1";
  expect_right({passes_of(fmt::format("{}{}", kTf32, kFused)).at(0), on_emulator(std::string(kPaired))});
  if (has_gpu() && cuda::gpu_at(0).arch == 90) {
    constexpr std::string_view kLarge = "c=192 k=192 input=4x120x104 filter=3 pad=1 bias=1 dtype=tf32 layout=last";
    expect_right({passes_of(fmt::format("{}{}", kLarge, kFused)).at(0), on_gpu(std::string(kPaired))});
  }
  expect_right("n=3 c=33 k=48 input=9x12 filter=4 stride=2 pad=1 bias=1 dtype=tf32 passes=d", "terms=1", 86);
}

TEST(Terms, GiveSm75TensorCoresInBf16) {
  expect_right("n=2 c=32 k=32 input=9x12 filter=3 pad=1 dtype=bf16 layout=last passes=w", "terms=6", 75);
}

struct Measured {
  explicit Measured(const Problem& problem) : experiment(problem) { experiment.fill_with_reals(); }

  // The largest relative RMS error of any one sample's channel, or of any one filter's.
  double worst_error(const Target& target) {
    experiment.run(target);
    std::map<std::pair<Index, Index>, std::pair<double, double>> squares;
    std::mutex mutex;
    experiment.output().for_each([&](const Position& at, int) {
      const double wanted = experiment.expected(at), error = experiment.output().get(at) - wanted;
      const std::lock_guard lock(mutex);
      auto& [errors, values] = squares[{at[0], at[1]}];
      errors += error * error;
      values += wanted * wanted;
    });
    double worst = 0;
    for (const auto& [place, sums] : squares) {
      const double error = std::sqrt(sums.first / sums.second);
      if (!(error <= worst)) worst = std::isnan(error) ? INFINITY : error;
    }
    return worst;
  }

  Experiment experiment;
};

// By powers of two from 2^-50 to 2^50, which take turns along the axis.
void spread(Array& array, int axis) {
  array.for_each(
      [&](const Position& at, int) { array.set(at, std::ldexp(array.get(at), (at[axis] + 2) % 3 * 50 - 50)); });
}

TEST(Terms, QuietSamplesAndFiltersKeepTheirDigits) {
  for (const auto& [layer, knobs] : {std::pair{kSixTerms, "terms=6"}, {kTf32, "terms=1"}}) {
    for (auto [problem, target] : jobs_of(layer, knobs)) {
      problem.bias = false;
      Measured run(problem);
      const double plain = run.worst_error(target);
      spread(run.experiment.image(), problem.pass == core::Pass::weight_gradient ? 1 : 0);
      spread(run.experiment.other(), problem.pass == core::Pass::forward ? 0 : 1);
      EXPECT_DOUBLE_EQ(run.worst_error(target), plain) << to_text(problem);
    }
  }
}

TEST(Terms, NothingOverflowsOrVanishesAtTheEndsOfTheRange) {
  for (auto [problem, target] : jobs_of(fmt::format("{} passes=f", kSixTerms), "terms=6")) {
    problem.bias = false;
    for (const auto& [x, w] : {std::pair{0x1.fep127, 0x1p-120}, {0x1p-126, 0x1.fep127}}) {
      Experiment experiment(problem);
      // These signs give the largest terms.
      experiment.image().for_each(
          [&, x = x](const Position& at, int) { experiment.image().set(at, (at[2] + at[3]) / 2 % 2 == 0 ? x : -x); });
      experiment.other().fill([w = w](Index) { return w; });
      experiment.run(target);
      const Position corner{1, 5, 0, 0, 0};
      EXPECT_NEAR(experiment.output().get(corner) / experiment.expected(corner), 1, 0x1p-7);
    }
  }
}

// One scale cannot hold both this value and the rest, so the plan must fall back.
int outputs_spoiled_by(double fill, bool in_image, const Job& job) {
  Experiment experiment(job.problem, {.alpha = 2, .beta = job.problem.on_output ? 0. : -1., .prepack = true});
  experiment.fill_with_integers();
  Array& operand = in_image ? experiment.image() : experiment.other();
  operand.set({operand.view().sizes[0] - 1, operand.view().sizes[1] - 1, 0, 0, 0}, fill);
  experiment.run(job.target);
  const auto activation =
      job.problem.pass == core::Pass::forward ? job.problem.on_output.activation : core::Activation{};
  std::atomic<int> spoiled = 0;
  experiment.output().for_each([&](const Position& at, int) {
    const double wanted = cpu::activated(activation, experiment.expected(at));
    if (!(std::abs(experiment.output().get(at) - wanted) <= 0x1p-8 * std::abs(wanted))) ++spoiled;
  });
  return spoiled;
}

TEST(Terms, AFillValueSpoilsNothing) {
  for (const auto& [layer, knobs] : {std::pair{kSixTerms, "terms=6"}, {kTf32, "terms=1"}}) {
    for (const Job& job : jobs_of(layer, knobs)) {
      EXPECT_EQ(outputs_spoiled_by(0x1p40, true, job), 0) << to_text(job.problem);
      EXPECT_EQ(outputs_spoiled_by(-0x1p100, false, job), 0) << to_text(job.problem);
    }
  }
}

// The fallback would keep the twelfth bit, which f16 drops.
TEST(Terms, FadingOrSparseValuesDoNotFallBack) {
  for (const auto& [problem, target] : jobs_of("c=32 k=32 input=8x8 filter=1 dtype=tf32 passes=f", "terms=1")) {
    for (const auto& [loud, faint, faint_channels, falls_back] : {std::tuple{128., 0x1p-40, 8, false},
                                                                  {256., 0x1p-30, 1, false},
                                                                  {256., 0x1p-30, 2, true},
                                                                  {256., 0x1p-40, 1, true},
                                                                  {0x1p40, 0x1p13, 8, false},
                                                                  {0x1p40, 0x1p12, 8, true}}) {
      Experiment experiment(problem);
      experiment.image().fill([](Index) { return 0; });
      experiment.other().fill([](Index) { return 1; });
      experiment.image().set({}, loud * (1 + 0x1p-12));
      for (int channel = 0; channel < faint_channels; ++channel) experiment.image().set({0, channel, 0, 5, 5}, faint);
      experiment.run(target);
      EXPECT_EQ(experiment.output().get({}) != loud, falls_back) << loud << " beside " << faint;
    }
  }
}

TEST(Terms, ANanStaysWithinThreeOutputsOfItsReceptiveField) {
  for (const auto& [problem, target] : jobs_of(fmt::format("{} passes=f", kSixTerms), "terms=6,along=2")) {
    for (const double bad : {NAN, INFINITY}) {
      Experiment experiment(problem);
      experiment.fill_with_integers();
      const Position spot{1, 7, 2, 0, 5};
      experiment.image().set(spot, bad);
      experiment.run(target);
      experiment.output().for_each([&](const Position& at, int) {
        const bool is_near = at[0] == spot[0] && std::abs(at[2] - spot[2]) <= 1 && std::abs(at[4] - spot[4]) <= 1;
        const double got = experiment.output().get(at);
        if (is_near && at[3] <= 1) {
          EXPECT_FALSE(std::isfinite(got));
        } else if (!is_near || at[3] > 3) {
          EXPECT_EQ(got, experiment.expected(at));
        }
      });
    }
  }
  for (const auto& [problem, target] : jobs_of(kTf32, "terms=1")) EXPECT_TRUE(confines_nan(problem, target));
}

int count_of(const char* name, const cuda::Recipe& recipe) {
  return static_cast<int>(
      std::ranges::count(recipe.launches, name, [](const cuda::Launch& one) { return one.kernel.name; }));
}

// A small card takes small slabs.
TEST(Terms, SlabsJoinUp) {
  for (const auto& [type, knobs] : {std::pair{"bf16", "terms=6"}, {"tf32", "terms=1"}}) {
    for (const Problem& problem : passes_of(fmt::format("n=3 c=32 k=32 input=41x24 filter=3 pad=1 dtype={}", type))) {
      Target target = on_emulator(config_on(90, problem, knobs));
      target.emulated.memory_bytes = (problem.dtype == core::DType::bf16 ? 10 : 3) << 20;
      EXPECT_GT(count_of("transform::MakeTerms", choice_for(problem, target).recipe), 4) << to_text(problem);
      EXPECT_TRUE(is_exact(problem, target, {.alpha = 2, .beta = -1}));
      EXPECT_EQ(outputs_spoiled_by(0x1p100, true, {problem, target}), 0) << to_text(problem);
    }
  }
}

std::string random_layer(std::mt19937_64& random) {
  const auto among = [&]<class T>(std::initializer_list<T> values) { return values.begin()[random() % values.size()]; };
  const int rank = among({1, 2, 2, 3, 3});
  const auto axes = [&](std::initializer_list<int> values) {
    std::string text = std::to_string(among(values));
    for (int axis = 1; axis < rank; ++axis) text += fmt::format("x{}", among(values));
    return text;
  };
  std::string text = fmt::format("math=fast n={}", among({1, 2, 5}));
  text += fmt::format(" c={}", among({32, 33, 48, 64, 72}));
  text += fmt::format(" k={}", among({32, 35, 40, 64, 96}));
  text += " input=" + (rank == 3   ? axes({1, 2, 4, 5, 7, 10})
                       : rank == 2 ? axes({1, 3, 8, 13, 22, 37})
                                   : axes({5, 700}));
  text += " filter=" + axes({3, 3, 3, 3, 1, 2});
  text += " stride=" + axes({1, 1, 1, 1, 1, 2});
  text += " dilation=" + axes({1, 1, 1, 1, 1, 1, 2});
  text += " pad=" + axes({0, 1, 1, 2, 4, -1});
  text += " pad_end=" + axes({0, 1, 1, 2, 5, -1});
  text += among({" dtype=f16", " dtype=bf16", " dtype=bf16", " dtype=tf32", " dtype=tf32"});
  text += among({"", "", "", " transposed=1"});
  text += among({"", " bias=1"});
  text += among({" layout=first", " layout=last"});
  text += among({"", "", "", "", " align=4"});
  text += among({"", "", "", " residual=1", " activation=relu residual=1", " moments=1"});
  text += among({"", "", "", "", " upsample=2", " pad_mode=replicate", " join_channels=8"});
  return text + among({" passes=f", " passes=d", " passes=w"});
}

// Any config with terms, on a card that may be so small that it cuts slabs.
std::optional<Job> random_job(std::mt19937_64& random) {
  Target target = on_emulator({}, std::array{90, 90, 90, 75, 80, 120}[random() % 6]);
  if (random() % 2 == 0) target.emulated.memory_bytes = Index{4} << (20 + random() % 5);
  try {
    const Problem problem = core::parse_problem(random_layer(random));
    std::vector<core::Config> configs;
    for (const plan::Verdict& verdict : plan::choose(problem, target.emulated, {}, plan::Verdicts::all).verdicts) {
      std::ranges::copy_if(verdict.candidates.configs, std::back_inserter(configs),
                           [](const core::Config& config) { return config.knobs.contains("terms"); });
    }
    if (configs.empty() || flops(problem) > 3e8) return std::nullopt;
    target.config = to_text(configs[random() % configs.size()]);
    return Job{problem, target};
  } catch (const core::Error& error) {
    if (error.failure() == core::Failure::internal) throw;
    return std::nullopt;
  }
}

TEST(Terms, RandomLayersAreExact) {
  const char* const wanted = std::getenv("HALOCONV_TEST_LAYERS");
  std::mt19937_64 random(1);
  std::vector<Job> jobs;
  while (std::ssize(jobs) < (wanted != nullptr ? std::stoi(wanted) : 4)) {
    if (const std::optional<Job> job = random_job(random)) jobs.push_back(*job);
  }
  compile_ahead(jobs);
  for (const auto& [problem, target] : jobs) {
    EXPECT_TRUE(is_exact(problem, target, {.alpha = 2, .beta = -1, .prepack = random() % 2 == 0}))
        << "as sm_" << target.emulated.arch << " with " << target.emulated.memory_bytes << " bytes";
    // Copies of the value could cancel, and take the rest of an f32 sum with them.
    if (problem.dtype == core::DType::f16 || problem.on_input) continue;
    EXPECT_EQ(outputs_spoiled_by(0x1p50, random() % 2 == 0, {problem, target}), 0) << to_text(problem);
  }
}

TEST(TermsPlanning, AreChosenForLargeLayersInFastMathAlone) {
  for (const auto& [type, arch] : {std::pair{"tf32", "sm_90"}, {"tf32", "sm_86"}, {"bf16", "sm_86"}}) {
    for (Problem problem : passes_of(fmt::format("n=2 c=448 k=320 input=24x40x40 filter=3 pad=1 dtype={}", type))) {
      const core::Gpu gpu = core::typical_gpu(arch);
      const plan::Choice choice = plan::choose(problem, gpu);
      EXPECT_TRUE(choice.config.knobs.contains("terms")) << to_text(problem) << " on " << arch;
      const plan::Miniature small = plan::miniature_of(problem, choice, gpu, plan::distinct_kernels(choice.recipe));
      EXPECT_EQ(plan::distinct_kernels(small.choice.recipe), plan::distinct_kernels(choice.recipe)) << to_text(problem);
      problem.math = core::Math::strict;
      EXPECT_THROW(plan::choose(problem, gpu, {.config = to_text(choice.config)}), core::Error);
    }
  }
}

TEST(TermsPlanning, KeepTheWorkspaceWithin256MiB) {
  int with_terms = 0;
  for (const char* layer :
       {"n=4 c=1024 k=1024 input=8x88x160", "n=64 c=256 k=512 input=128x128",
        "c=384 k=384 input=8x120x208 upsample=2 pad_mode=replicate", "n=2 c=640 k=640 input=20x20x20"}) {
    for (const char* type : {"f16", "bf16", "tf32"}) {
      for (const Problem& problem : passes_of(fmt::format("{} filter=3 pad=1 dtype={}", layer, type))) {
        for (const char* arch : {"sm_80", "sm_90"}) {
          const plan::Choice choice = plan::choose(problem, core::typical_gpu(arch));
          if (!choice.config.knobs.contains("terms")) continue;
          ++with_terms;
          EXPECT_LE(choice.workspace_bytes, 256 << 20) << to_text(problem);
        }
      }
    }
  }
  EXPECT_GT(with_terms, 10);
}

}  // namespace
}  // namespace haloconv::testing
