#pragma once

#include <haloconv/haloconv.hpp>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "device.hpp"
#include "weights.hpp"

namespace mnist {

struct Settings {
  int batch = 1;
  haloconv_dtype dtype = HALOCONV_F32;
  int device = HALOCONV_DEVICE_AUTO;
};

struct KernelReport {
  std::string config;
  bool tensor_cores;
  double microseconds;
};

// One layer, with a plan for each pass that it has run. This is the only part that calls haloconv.
// Values are channels-last.
class Convolution {
 public:
  Convolution(const LayerShape& shape, const Settings& settings);

  int device() const { return device_; }
  void set_weights(const LayerWeights& weights);
  std::vector<float> forward(std::span<const float> input);
  // For the input of the latest forward().
  LayerWeights weight_gradient(std::span<const float> output_gradient);
  std::vector<float> data_gradient(std::span<const float> output_gradient);
  // Runs the latest forward() again, to time it.
  KernelReport report();
  // Times the most promising kernels for the forward pass. Plans made afterwards take the fastest.
  std::vector<haloconv::Candidate> rank_kernels(int most);

 private:
  struct Pass {
    Pass(const haloconv::Problem& problem, int device);
    haloconv::Plan plan;
    Buffer workspace;
  };

  Pass& planned(haloconv_pass pass);
  void run(haloconv_pass pass, Tensor& output);

  haloconv::Problem problem_;
  std::map<haloconv_pass, Pass> passes_;
  int device_;
  // A gradient pass reads the gradient of y from `y_`, and writes to one of the last three.
  Tensor x_, w_, y_, bias_, x_gradient_, w_gradient_, bias_gradient_;
};

}  // namespace mnist
