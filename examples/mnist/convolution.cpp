#include "convolution.hpp"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

namespace mnist {
namespace {

haloconv::Problem describe(const LayerShape& shape, const Settings& settings) {
  haloconv::Problem problem;
  problem.dtype = settings.dtype;
  problem.layout = HALOCONV_CHANNELS_LAST;
  problem.rank = 2;
  problem.bias = 1;
  problem.n = settings.batch;
  problem.c = shape.in_channels;
  problem.k = shape.out_channels;
  problem.input[0] = problem.input[1] = shape.input;
  problem.filter[0] = problem.filter[1] = shape.filter;
  return problem;
}

haloconv::Options on_device(int device) {
  haloconv::Options options;
  options.device = device;
  return options;
}

}  // namespace

Convolution::Pass::Pass(const haloconv::Problem& problem, int device)
    : plan(problem, on_device(device)), workspace(plan.device(), plan.workspace_bytes()) {}

Convolution::Convolution(const LayerShape& shape, const Settings& settings)
    : problem_(describe(shape, settings)),
      // The first plan settles what HALOCONV_DEVICE_AUTO means.
      device_(passes_.try_emplace(HALOCONV_FORWARD, problem_, settings.device).first->second.plan.device()),
      x_(device_, settings.dtype, problem_.span(HALOCONV_X)),
      w_(device_, settings.dtype, problem_.span(HALOCONV_W)),
      y_(device_, settings.dtype, problem_.span(HALOCONV_Y)),
      bias_(device_, settings.dtype, shape.out_channels),
      x_gradient_(device_, settings.dtype, problem_.span(HALOCONV_X)),
      w_gradient_(device_, settings.dtype, problem_.span(HALOCONV_W)),
      bias_gradient_(device_, settings.dtype, shape.out_channels) {}

Convolution::Pass& Convolution::planned(haloconv_pass pass) {
  problem_.pass = pass;
  return passes_.try_emplace(pass, problem_, device_).first->second;
}

void Convolution::run(haloconv_pass pass, Tensor& output) {
  const auto& [plan, workspace] = planned(pass);
  haloconv::Arguments arguments;  // The pass ignores the inputs that it does not read.
  arguments.x = x_.data();
  arguments.w = w_.data();
  arguments.y = y_.data();
  arguments.bias = bias_.data();
  arguments.output = output.data();
  arguments.workspace = workspace.data();
  arguments.workspace_bytes = workspace.size();
  plan.run(arguments);
}

void Convolution::set_weights(const LayerWeights& weights) {
  w_.write(weights.filter);
  bias_.write(weights.bias);
}

std::vector<float> Convolution::forward(std::span<const float> input) {
  x_.write(input);
  run(HALOCONV_FORWARD, y_);
  return y_.read();
}

LayerWeights Convolution::weight_gradient(std::span<const float> output_gradient) {
  y_.write(output_gradient);
  run(HALOCONV_WEIGHT_GRADIENT, w_gradient_);
  run(HALOCONV_BIAS_GRADIENT, bias_gradient_);
  return {w_gradient_.read(), bias_gradient_.read()};
}

std::vector<float> Convolution::data_gradient(std::span<const float> output_gradient) {
  y_.write(output_gradient);
  run(HALOCONV_DATA_GRADIENT, x_gradient_);
  return x_gradient_.read();
}

KernelReport Convolution::report() {
  using Clock = std::chrono::steady_clock;
  Clock::duration best = Clock::duration::max();
  for (int trial = 0; trial < 10; ++trial) {
    const Clock::time_point start = Clock::now();
    run(HALOCONV_FORWARD, y_);
    wait_for(device_);
    best = std::min(best, Clock::now() - start);
  }
  const auto description = nlohmann::json::parse(planned(HALOCONV_FORWARD).plan.describe());
  return {description.at("config"), description.at("tensor_cores"),
          std::chrono::duration<double, std::micro>(best).count()};
}

std::vector<haloconv::Candidate> Convolution::rank_kernels(int most) {
  problem_.pass = HALOCONV_FORWARD;
  haloconv::Search search;
  search.most_candidates = most;
  return haloconv::find(problem_, on_device(device_), search);
}

}  // namespace mnist
