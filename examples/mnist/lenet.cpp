#include "lenet.hpp"

#include <algorithm>
#include <cmath>

namespace mnist {
namespace {

constexpr LayerShape kConv1 = kLayers[0], kConv2 = kLayers[1], kFull1 = kLayers[2];

}  // namespace

LeNet::LeNet(const Settings& settings)
    : batch_(settings.batch),
      layers_{{{kLayers[0], settings}, {kLayers[1], settings}, {kLayers[2], settings}, {kLayers[3], settings}}} {}

void LeNet::set_weights(const Weights& weights) {
  for (std::size_t i = 0; i < layers_.size(); ++i) layers_[i].set_weights(weights[i]);
}

Values LeNet::classify(std::span<const Digit> digits) {
  Values pixels;
  for (const Digit& digit : digits) pixels.insert(pixels.end(), digit.begin(), digit.end());
  pixels.resize(std::max<std::size_t>(batch_, digits.size()) * kPixels);

  conv1_ = layers_[0].forward(pixels);
  conv2_ = layers_[1].forward(max_pool(conv1_, kConv1.output(), kConv1.out_channels));
  full1_ = layers_[2].forward(max_pool(conv2_, kConv2.output(), kConv2.out_channels));
  probabilities_ = softmax(layers_[3].forward(normalise(relu(full1_), kFull1.out_channels)), kClasses);
  probabilities_.resize(digits.size() * kClasses);
  return probabilities_;
}

Weights LeNet::gradient(std::span<const std::uint8_t> labels) {
  Values flow = probabilities_;
  for (std::size_t i = 0; i < labels.size(); ++i) flow.at(i * kClasses + labels[i]) -= 1;
  for (float& value : flow) value /= static_cast<float>(labels.size());
  flow.resize(static_cast<std::size_t>(batch_) * kClasses);

  Weights result;
  result[3] = layers_[3].weight_gradient(flow);
  flow = relu_gradient(full1_, normalise_gradient(relu(full1_), layers_[3].data_gradient(flow), kFull1.out_channels));
  result[2] = layers_[2].weight_gradient(flow);
  flow = max_pool_gradient(conv2_, layers_[2].data_gradient(flow), kConv2.output(), kConv2.out_channels);
  result[1] = layers_[1].weight_gradient(flow);
  flow = max_pool_gradient(conv1_, layers_[1].data_gradient(flow), kConv1.output(), kConv1.out_channels);
  result[0] = layers_[0].weight_gradient(flow);
  return result;
}

int likeliest(std::span<const float> probabilities, std::size_t digit) {
  const std::span row = probabilities.subspan(digit * kClasses, kClasses);
  if (!std::ranges::all_of(row, [](float value) { return std::isfinite(value); })) return -1;
  return static_cast<int>(std::ranges::max_element(row) - row.begin());
}

}  // namespace mnist
