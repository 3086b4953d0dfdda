#include "host_layers.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace mnist {
namespace {

// Calls visit(output index, input indices) for the first channel of each square.
template <class Visit>
void for_each_square(std::size_t inputs, std::size_t side, std::size_t channels, Visit visit) {
  const std::size_t row = side * channels;
  std::size_t output = 0;
  for (std::size_t top = 0; top < inputs; top += 2 * row) {
    for (std::size_t at = top; at < top + row; at += 2 * channels, output += channels) {
      visit(output, std::array{at, at + channels, at + row, at + row + channels});
    }
  }
}

float larger(float a, float b) { return std::isnan(b) ? b : std::max(a, b); }

// output = input * (1 + kStrength * the sum of the neighbours' squares) ^ -3/4
constexpr int kReach = 2;
constexpr float kStrength = 1e-4F / (2 * kReach + 1);

float to_minus_three_quarters(float value) { return 1 / std::sqrt(value * std::sqrt(value)); }

Values sum_neighbours(const Values& values, int channels) {
  Values sums(values.size());
  for (std::size_t first = 0; first < values.size(); first += channels) {
    for (int shift = -kReach; shift <= kReach; ++shift) {
      const int end = std::min(channels, channels - shift);
      for (int c = std::max(0, -shift); c < end; ++c) sums[first + c] += values[first + c + shift];
    }
  }
  return sums;
}

Values divisors(Values input, int channels) {
  for (float& value : input) value *= kStrength * value;
  Values sums = sum_neighbours(input, channels);
  for (float& sum : sums) sum += 1;
  return sums;
}

}  // namespace

Values max_pool(const Values& input, int side, int channels) {
  Values output(input.size() / 4);
  for_each_square(input.size(), side, channels, [&](std::size_t out, const auto& in) {
    for (int c = 0; c < channels; ++c) {
      output[out + c] = larger(larger(input[in[0] + c], input[in[1] + c]), larger(input[in[2] + c], input[in[3] + c]));
    }
  });
  return output;
}

Values max_pool_gradient(const Values& input, const Values& gradient, int side, int channels) {
  const Values output = max_pool(input, side, channels);
  Values unclaimed = gradient, result(input.size());  // Of several equal inputs, the first takes the gradient.
  for_each_square(input.size(), side, channels, [&](std::size_t out, const auto& corners) {
    for (const std::size_t in : corners) {
      for (int c = 0; c < channels; ++c) {
        const float offered = unclaimed[out + c];
        result[in + c] = input[in + c] < output[out + c] ? 0 : offered;
        unclaimed[out + c] -= result[in + c];
      }
    }
  });
  return result;
}

Values relu(Values input) {
  for (float& value : input) value = larger(value, 0);
  return input;
}

Values relu_gradient(const Values& input, Values gradient) {
  for (std::size_t i = 0; i < input.size(); ++i) gradient[i] = input[i] <= 0 ? 0 : gradient[i];
  return gradient;
}

Values normalise(const Values& input, int channels) {
  Values output = divisors(input, channels);
  for (std::size_t i = 0; i < input.size(); ++i) output[i] = input[i] * to_minus_three_quarters(output[i]);
  return output;
}

Values normalise_gradient(const Values& input, const Values& gradient, int channels) {
  const Values divisor = divisors(input, channels);
  Values direct(input.size()), through_divisor(input.size());
  for (std::size_t i = 0; i < input.size(); ++i) {
    direct[i] = gradient[i] * to_minus_three_quarters(divisor[i]);
    through_divisor[i] = direct[i] * input[i] / divisor[i];
  }
  const Values from_neighbours = sum_neighbours(through_divisor, channels);
  for (std::size_t i = 0; i < input.size(); ++i) direct[i] -= 1.5F * kStrength * input[i] * from_neighbours[i];
  return direct;
}

Values softmax(Values input, int channels) {
  for (std::size_t first = 0; first < input.size(); first += channels) {
    const std::span row(&input[first], channels);
    const float largest = std::ranges::max(row);
    float sum = 0;
    for (float& value : row) sum += value = std::exp(value - largest);
    for (float& value : row) value /= sum;
  }
  return input;
}

}  // namespace mnist
