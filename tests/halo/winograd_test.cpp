// What fast math promises of its Winograd kernels. halo_test.cpp checks that they are exact on integers.
#include <algorithm>
#include <cmath>
#include <mutex>

#include "halo/layers.hpp"
#include "support/exact.hpp"
#include "support/experiment.hpp"

namespace haloconv::testing {
namespace {

std::vector<Target> targets(const std::string& config) {
  std::vector<Target> all{on_emulator(config)};
  if (has_hopper()) all.push_back(on_gpu(config));
  return all;
}

core::Problem layer(const std::string& type, const std::string& math) {
  return core::parse_problem("c=64 k=32 input=4x8x16 filter=3 pad=1 layout=last dtype=" + type + " math=" + math);
}

double error_of(const core::Problem& problem, const Target& target) {
  Experiment experiment(problem);
  experiment.fill_with_reals();
  experiment.run(target);
  std::mutex mutex;
  double squares = 0;
  experiment.output().for_each([&](const Position& at, int) {
    const double error = experiment.output().get(at) - experiment.expected(at);
    const std::lock_guard lock(mutex);
    squares += error * error;
  });
  return std::sqrt(squares);
}

TEST(Winograd, ErrorIsWithinTwoAndAHalfTimesThatOfStrictMath) {
  for (const Target& target : targets("halo:winograd=1")) {
    const double ratio = error_of(layer("f16", "fast"), target) / error_of(layer("f16", "strict"), on_cpu());
    EXPECT_GT(ratio, 1.5);
    EXPECT_LT(ratio, 2.5);
  }
}

// With every weight 0.25, and the image zero but for `value` in one channel of one pixel of the first two planes.
double output_beside(double value, const Target& target, const Position& at) {
  Experiment experiment(layer("f16", "fast"));
  experiment.image().for_each([&](const Position& each, int) { experiment.image().set(each, 0); });
  experiment.other().for_each([&](const Position& each, int) { experiment.other().set(each, 0.25); });
  for (const core::Index plane : {0, 1}) experiment.image().set({0, 0, plane, 4, 4}, value);
  experiment.run(target);
  return experiment.output().get(at);
}

TEST(Winograd, NeighboursOverflowOnlyIfTheirSumDoes) {
  for (const Target& target : targets("halo:winograd=1")) {
    EXPECT_EQ(output_beside(32752, target, {0, 0, 0, 4, 4}), 16376);
    EXPECT_FALSE(std::isfinite(output_beside(32768, target, {0, 0, 0, 4, 4})));
    EXPECT_EQ(output_beside(32768, target, {0, 0, 3, 4, 4}), 0);
  }
}

TEST(Winograd, InfBecomesNanInItsReceptiveFieldAlone) {
  for (const Target& target : targets("halo:winograd=1")) {
    EXPECT_TRUE(std::isnan(output_beside(INFINITY, target, {0, 0, 0, 4, 4})));
    EXPECT_EQ(output_beside(INFINITY, target, {0, 0, 3, 4, 4}), 0);
  }
}

TEST(Winograd, IsOfferedOnlyInFastMath) {
  std::mt19937_64 random(3);
  const Target h100 = on_emulator({}, 90, 132);
  const auto offers_winograd = [&](const core::Problem& problem) {
    return std::ranges::any_of(halo_configs(problem, h100),
                               [](const core::Config& config) { return config.knobs.contains("winograd"); });
  };
  int offered = 0;
  for (int i = 0; i < 400; ++i) {
    core::Problem problem = random_dense_problem(random, 1e13);
    EXPECT_FALSE(offers_winograd(problem)) << to_text(problem);
    problem.math = core::Math::fast;
    offered += offers_winograd(problem);
  }
  EXPECT_GT(offered, 0);
}

TEST(Winograd, IsChosenForLargeWideLayers) {
  for (const char* sizes : {"c=160 k=224 input=10x90x130", "c=640 k=384 input=8x45x80"}) {
    const auto problem = core::parse_problem(std::string(sizes) + " filter=3 pad=1 dtype=bf16 layout=last math=fast");
    EXPECT_TRUE(choice_for(problem, on_emulator({}, 90, 132)).config.knobs.contains("winograd")) << sizes;
  }
}

}  // namespace
}  // namespace haloconv::testing
