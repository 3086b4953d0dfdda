#pragma once

#include <cstdint>
#include <functional>

#include "idx.hpp"
#include "lenet.hpp"

namespace mnist {

Weights random_weights(std::uint32_t seed);

// Stochastic gradient descent with momentum, from random weights. Tells `on_epoch` the mean loss of each epoch.
Weights train(LeNet& network, const Dataset& dataset, int epochs, std::uint32_t seed,
              const std::function<void(int epoch, double loss)>& on_epoch);

struct Score {
  std::size_t right = 0, not_finite = 0;
};

Score evaluate(LeNet& network, const Dataset& dataset);

}  // namespace mnist
