#include "training.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <stdexcept>

namespace mnist {
namespace {

constexpr float kPeakRate = 0.04F, kMomentum = 0.9F, kWeightDecay = 2e-4F;

// Up over the first twentieth of training, then down to zero.
float rate_at(double progress) { return kPeakRate * static_cast<float>(std::min(20 * progress, 1 - progress)); }

void descend(Values& weights, Values& velocity, const Values& gradient, float rate) {
  for (std::size_t i = 0; i < weights.size(); ++i) {
    velocity[i] = kMomentum * velocity[i] + gradient[i] + kWeightDecay * weights[i];
    weights[i] -= rate * velocity[i];
  }
}

// By up to a pixel each way, so that the network does not rely on exact centring.
Digit nudged(const Digit& digit, std::mt19937& random) {
  const int right = static_cast<int>(random() % 3) - 1, down = static_cast<int>(random() % 3) - 1;
  Digit result{};
  for (int y = std::max(0, down); y < kSide + std::min(0, down); ++y) {
    for (int x = std::max(0, right); x < kSide + std::min(0, right); ++x) {
      result[y * kSide + x] = digit[(y - down) * kSide + x - right];
    }
  }
  return result;
}

}  // namespace

Weights random_weights(std::uint32_t seed) {
  std::mt19937 random(seed);
  Weights weights = zero_weights();
  for (std::size_t i = 0; i < kLayers.size(); ++i) {
    const float bound = std::sqrt(3.0F / kLayers[i].inputs_per_output());
    std::uniform_real_distribution<float> uniform(-bound, bound);
    for (float& value : weights[i].filter) value = uniform(random);
  }
  return weights;
}

Weights train(LeNet& network, const Dataset& dataset, int epochs, std::uint32_t seed,
              const std::function<void(int epoch, double loss)>& on_epoch) {
  std::mt19937 random(seed);
  Weights weights = random_weights(random()), velocity = zero_weights();
  std::vector<std::size_t> order(dataset.size());
  std::iota(order.begin(), order.end(), 0);
  const auto size = static_cast<double>(order.size());

  for (int epoch = 0; epoch < epochs; ++epoch) {
    std::ranges::shuffle(order, random);
    double loss = 0;
    for (std::size_t first = 0; first < order.size(); first += network.batch()) {
      std::vector<Digit> digits;
      std::vector<std::uint8_t> labels;
      for (std::size_t i = first; i < std::min(order.size(), first + network.batch()); ++i) {
        digits.push_back(nudged(dataset.digit(order[i]), random));
        labels.push_back(dataset.labels[order[i]]);
      }
      network.set_weights(weights);
      const Values probabilities = network.classify(digits);
      for (std::size_t i = 0; i < labels.size(); ++i) loss -= std::log(probabilities[i * kClasses + labels[i]] + 1e-30);
      if (!std::isfinite(loss)) throw std::runtime_error("training diverged: the loss is not finite");

      const Weights gradient = network.gradient(labels);
      // A short last batch takes a shorter step.
      const float rate =
          rate_at((epoch + (first + 0.5 * labels.size()) / size) / epochs) * labels.size() / network.batch();
      for (std::size_t i = 0; i < weights.size(); ++i) {
        descend(weights[i].filter, velocity[i].filter, gradient[i].filter, rate);
        descend(weights[i].bias, velocity[i].bias, gradient[i].bias, rate);
      }
    }
    on_epoch(epoch + 1, loss / size);
  }
  return weights;
}

Score evaluate(LeNet& network, const Dataset& dataset) {
  Score score;
  for (std::size_t first = 0; first < dataset.size(); first += network.batch()) {
    std::vector<Digit> digits(std::min<std::size_t>(network.batch(), dataset.size() - first));
    for (std::size_t i = 0; i < digits.size(); ++i) digits[i] = dataset.digit(first + i);
    const Values probabilities = network.classify(digits);
    for (std::size_t i = 0; i < digits.size(); ++i) {
      const int answer = likeliest(probabilities, i);
      score.right += answer == dataset.labels[first + i] ? 1 : 0;
      score.not_finite += answer < 0 ? 1 : 0;
    }
  }
  return score;
}

}  // namespace mnist
