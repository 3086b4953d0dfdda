// Recovers an unknown 3x3x3 filter from a volume and its convolution, by gradient descent.
#include <algorithm>
#include <cmath>
#include <haloconv/haloconv.hpp>
#include <iostream>
#include <random>
#include <vector>

namespace {

using Tensor = std::vector<float>;

Tensor random_tensor(std::size_t size, std::mt19937& random) {
  Tensor values(size);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

float largest_difference(const Tensor& first, const Tensor& second) {
  float largest = 0;
  for (std::size_t at = 0; at < first.size(); ++at) largest = std::max(largest, std::abs(first[at] - second[at]));
  return largest;
}

void learn_filter() {
  // These tensors are in host memory. For a GPU, give its ordinal here and pointers from cudaMalloc below.
  haloconv::Options options;
  options.device = HALOCONV_DEVICE_CPU;
  haloconv::Problem problem("c=4 k=4 input=12x12x12 filter=3 pad=1");
  const haloconv::Plan forward(problem, options);
  problem.pass = HALOCONV_WEIGHT_GRADIENT;
  const haloconv::Plan weight_gradient(problem, options);

  std::mt19937 random(1);
  const Tensor x = random_tensor(problem.span(HALOCONV_X), random);
  const Tensor unknown = random_tensor(problem.span(HALOCONV_W), random);
  Tensor w(unknown.size()), target(problem.span(HALOCONV_Y));
  std::vector<char> workspace(std::max(forward.workspace_bytes(), weight_gradient.workspace_bytes()));

  haloconv::Arguments arguments;
  arguments.workspace = workspace.data();
  arguments.workspace_bytes = workspace.size();
  arguments.x = x.data();
  arguments.w = unknown.data();
  arguments.output = target.data();
  forward.run(arguments);

  for (int step = 0; step < 30; ++step) {
    // error = conv(x, w) - target
    Tensor error = target;
    arguments.w = w.data();
    arguments.output = error.data();
    arguments.alpha = 1;
    arguments.beta = -1;
    forward.run(arguments);

    // w = w - rate * gradient
    arguments.y = error.data();
    arguments.output = w.data();
    arguments.alpha = -1.0 / (12 * 12 * 12);
    arguments.beta = 1;
    weight_gradient.run(arguments);
  }

  const float difference = largest_difference(w, unknown);
  std::cout << forward.describe() << "\nrecovered " << w.size() << " weights to within " << difference << '\n';
  if (!(difference < 1e-3F)) throw std::runtime_error("the descent did not converge");
}

}  // namespace

int main() {
  try {
    learn_filter();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
