#pragma once

#include <cudnn.h>

#include <memory>
#include <string>
#include <vector>

#include "core/dtype.hpp"

// One call of cuDNN's interface, and what its manual says must come out. It is built against the real cuDNN and
// against the stand-in, and shares no arithmetic with the library: run on cuDNN alone, it checks our reading.
namespace haloconv::cudnn_test {

// Each program brings its own.
std::shared_ptr<void> device_allocate(std::size_t bytes);
void device_copy(void* to, const void* from, std::size_t bytes);

struct Case {
  char call = 'f';  // Forward, data gradient, weight gradient, or 'a': forward with bias and activation.
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  std::vector<int> x{2, 8, 9, 11}, w{16, 8, 3, 2};
  std::vector<int> pad{1, 1, 1}, stride{1, 1, 1}, dilation{1, 1, 1};
  int groups = 1;
  bool nhwc = false, flip = false;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
  double alpha = 1, beta = 0;
  cudnnActivationMode_t activation = CUDNN_ACTIVATION_RELU;
  bool keeps_nan = true, z_is_y = false;
  int spare_channels = 0;  // The images are slices of wider ones.
  int offset = 0;          // Elements by which the images are misaligned.
};

std::string to_text(const Case& spec);
// Each call in each mode, with scaling, on a variety of layers.
std::vector<Case> small_cases(cudnnDataType_t type);

class Tensor {
 public:
  Tensor(cudnnDataType_t type, std::vector<int> sizes, bool nhwc, int spare_channels, int offset, unsigned seed);

  void* data() const;
  // As it was filled; and as it now is.
  double first_value(core::Index at) const { return pattern_[at % pattern_.size()]; }
  double value(core::Index at) const;
  void poison(core::Index at) const;

  std::vector<int> sizes, strides;
  core::Index span = 1;

 private:
  core::DType dtype_;
  core::Index offset_bytes_;
  std::vector<double> pattern_;
  std::shared_ptr<void> memory_;
};

class Trial {
 public:
  explicit Trial(const Case& spec);
  ~Trial();
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  int call(cudnnHandle_t handle, int algorithm = 1, void* workspace = nullptr, std::size_t bytes = 0) const;
  // After one call: the largest error among so many elements of the output, over their largest value.
  // Gaps in the output count as elements that must not change.
  double error(core::Index samples = 1 << 20) const;
  const Tensor& output() const { return spec.call == 'd' ? x : spec.call == 'w' ? w : y; }

  Case spec;
  Tensor x, w, y, z, bias;
  cudnnTensorDescriptor_t x_desc{}, y_desc{}, bias_desc{};
  cudnnFilterDescriptor_t w_desc{};
  cudnnConvolutionDescriptor_t convolution{};
  cudnnActivationDescriptor_t activation{};

 private:
  double sum_at(const std::vector<int>& position) const;
  double expected_at(core::Index at) const;
};

}  // namespace haloconv::cudnn_test
