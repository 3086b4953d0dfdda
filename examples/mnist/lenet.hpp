#pragma once

#include <cstdint>
#include <span>

#include "convolution.hpp"
#include "digit.hpp"
#include "host_layers.hpp"

namespace mnist {

// 5x5x20, pool, 5x5x50, pool, 500, ReLU, LRN, 10, softmax.
class LeNet {
 public:
  explicit LeNet(const Settings& settings);

  int batch() const { return batch_; }
  int device() const { return layers_[0].device(); }
  Convolution& layer(std::size_t index) { return layers_[index]; }
  void set_weights(const Weights& weights);

  // Ten probabilities for each digit. There may be fewer digits than the batch.
  Values classify(std::span<const Digit> digits);
  // Of the mean cross-entropy of the digits that were last classified.
  Weights gradient(std::span<const std::uint8_t> labels);

 private:
  int batch_;
  std::array<Convolution, kLayers.size()> layers_;
  Values conv1_, conv2_, full1_, probabilities_;  // Outputs, kept for the gradient.
};

// The likeliest class of one digit, or -1 if its probabilities are not finite.
int likeliest(std::span<const float> probabilities, std::size_t digit);

}  // namespace mnist
