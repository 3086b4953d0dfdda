#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace mnist {

// A fully connected layer is a convolution whose filter covers its input.
struct LayerShape {
  std::string_view name;
  int in_channels, out_channels, input, filter;

  constexpr int output() const { return input - filter + 1; }
  constexpr int inputs_per_output() const { return in_channels * filter * filter; }
};

inline constexpr std::array<LayerShape, 4> kLayers{
    {{"conv1", 1, 20, 28, 5}, {"conv2", 20, 50, 12, 5}, {"full1", 50, 500, 4, 4}, {"full2", 500, 10, 1, 1}}};

struct LayerWeights {
  std::vector<float> filter;  // Output channel, height, width, input channel.
  std::vector<float> bias;
};
using Weights = std::array<LayerWeights, kLayers.size()>;

Weights zero_weights();

// The file holds f16 values; README.md gives its layout.
std::string format_weights(const Weights& weights);
Weights parse_weights(std::string_view bytes);

}  // namespace mnist
