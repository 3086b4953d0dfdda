#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "mnist/samples.hpp"
#include "pgm.hpp"
#include "training.hpp"

namespace mnist {
namespace {

using ::testing::ElementsAre;

Picture drawn(const std::string& name) { return parse_file(kFolder + "digits/" + name + ".pgm", parse_pgm); }

TEST(LeNet, GradientAgreesWithFiniteDifferences) {
  LeNet network({3, HALOCONV_F32, HALOCONV_DEVICE_CPU});
  const std::array digits{to_digit(drawn("two")), to_digit(drawn("four"))};
  const std::array<std::uint8_t, 2> labels{2, 4};
  const auto loss = [&](const Weights& weights) {
    network.set_weights(weights);
    const Values probabilities = network.classify(digits);
    return -(std::log(double{probabilities[2]}) + std::log(double{probabilities[kClasses + 4]})) / 2;
  };
  const Weights weights = random_weights(1);
  loss(weights);
  const Weights gradient = network.gradient(labels);

  for (std::size_t layer = 0; layer < weights.size(); ++layer) {
    for (const auto part : {&LayerWeights::filter, &LayerWeights::bias}) {
      const Values& slope = gradient[layer].*part;
      const double length = std::sqrt(std::inner_product(slope.begin(), slope.end(), slope.begin(), 0.0));
      const auto loss_after = [&](double step) {
        Weights moved = weights;
        for (std::size_t i = 0; i < slope.size(); ++i) (moved[layer].*part)[i] += step * slope[i] / length;
        return loss(moved);
      };
      EXPECT_NEAR((loss_after(1e-3) - loss_after(-1e-3)) / 2e-3 / length, 1, 0.02) << kLayers[layer].name;
    }
  }
}

// In the network the values are too small for normalisation to matter much.
TEST(HostLayers, NormalisationAndItsGradientOnLargeValues) {
  const Values input{100, -200, 300, 50, 0, 400}, weights{1, 2, -1, 3, 1, -2};
  EXPECT_NEAR(normalise(input, 6)[0], 100 * std::pow(1 + 2e-5 * (1e4 + 4e4 + 9e4), -0.75), 1e-4);
  const Values gradient = normalise_gradient(input, weights, 6);
  for (std::size_t i = 0; i < input.size(); ++i) {
    const auto weighted_sum = [&](float step) {
      Values moved = input;
      moved[i] += step;
      return std::inner_product(weights.begin(), weights.end(), normalise(moved, 6).begin(), 0.0);
    };
    EXPECT_NEAR(gradient[i], (weighted_sum(1) - weighted_sum(-1)) / 2, 1e-4);
  }
}

TEST(HostLayers, PoolingBreaksTiesAndNothingHidesNan) {
  EXPECT_THAT(max_pool_gradient({1, 5, 5, 2}, {7}, 2, 1), ElementsAre(0, 7, 0, 0));
  for (int corner = 0; corner < 4; ++corner) {
    Values square{1, 2, 3, 4};
    square[corner] = NAN;
    EXPECT_EQ(likeliest(softmax(Values(kClasses, relu(max_pool(square, 2, 1))[0]), kClasses), 0), -1);
  }
}

TEST(LeNet, ReadsLargeDarkDigitsOffCentreOnGreyPaper) {
  LeNet network({1, HALOCONV_F32, HALOCONV_DEVICE_CPU});
  network.set_weights(parse_file(kFolder + "lenet.weights", parse_weights));
  for (const auto& [name, label] : {std::pair{"two", 2}, {"four", 4}, {"seven", 7}}) {
    const Picture small = drawn(name);
    Picture page{300, 120, Values(300 * 120, 0.8F)};
    for (int y = 0; y < 3 * kSide; ++y) {
      for (int x = 0; x < 3 * kSide; ++x)
        page.pixels[(y + 5) * 300 + x + 200] -= 0.6F * small.pixels[y / 3 * kSide + x / 3];
    }
    EXPECT_EQ(likeliest(network.classify(std::vector{to_digit(page)}), 0), label);
  }
}

}  // namespace
}  // namespace mnist
