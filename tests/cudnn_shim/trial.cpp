#include "cudnn_shim/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>
#include <stdexcept>

namespace haloconv::cudnn_test {
namespace {

using core::DType;
using core::Index;
using Position = std::vector<int>;

void require(int status) {
  if (status != 0) throw std::runtime_error(fmt::format("cuDNN gave status {}", status));
}

DType dtype_of(cudnnDataType_t type) {
  if (type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16) return type == CUDNN_DATA_HALF ? DType::f16 : DType::bf16;
  return type == CUDNN_DATA_DOUBLE ? DType::f64 : DType::f32;
}

std::vector<int> y_sizes(const Case& spec) {
  std::vector<int> sizes{spec.x[0], spec.w[0]};
  for (std::size_t axis = 0; axis + 2 < spec.x.size(); ++axis) {
    const int reach = (spec.w[axis + 2] - 1) * spec.dilation[axis] + 1;
    sizes.push_back((spec.x[axis + 2] + 2 * spec.pad[axis] - reach) / spec.stride[axis] + 1);
  }
  return sizes;
}

std::vector<int> bias_sizes(const Case& spec) {
  std::vector<int> sizes(spec.x.size(), 1);
  sizes[1] = spec.w[0];
  return sizes;
}

Index offset_of(const Tensor& tensor, const Position& position) {
  Index offset = 0;
  for (std::size_t axis = 0; axis < position.size(); ++axis) offset += Index{position[axis]} * tensor.strides[axis];
  return offset;
}

// Nothing in a gap.
std::optional<Position> position_of(const Tensor& tensor, Index offset) {
  std::vector<int> order(tensor.sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater<>(), [&](int axis) { return tensor.strides[axis]; });
  Position position(order.size());
  for (const int axis : order) {
    position[axis] = static_cast<int>(std::min<Index>(offset / tensor.strides[axis], tensor.sizes[axis] - 1));
    offset -= Index{position[axis]} * tensor.strides[axis];
  }
  return offset == 0 ? std::optional(position) : std::nullopt;
}

// Steps through all positions; false after the last.
bool advance(Position& position, const std::vector<int>& sizes) {
  for (auto axis = std::ssize(sizes) - 1; axis >= 0; --axis) {
    if (++position[axis] < sizes[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

}  // namespace

Tensor::Tensor(cudnnDataType_t type, std::vector<int> given, bool nhwc, int spare_channels, int offset, unsigned seed)
    : sizes(std::move(given)), strides(sizes.size()), dtype_(dtype_of(type)), offset_bytes_(offset * size_of(dtype_)) {
  std::vector<int> fastest_first;
  for (auto axis = std::ssize(sizes) - 1; axis >= 2; --axis) fastest_first.push_back(static_cast<int>(axis));
  fastest_first.insert(nhwc ? fastest_first.begin() : fastest_first.end(), 1);
  fastest_first.push_back(0);
  for (const int axis : fastest_first) {
    strides[axis] = static_cast<int>(span);
    span *= sizes[axis] + (axis == 1 ? spare_channels : 0);
  }

  // Multiples of 1/16 are exact in every type. A pattern that repeats fills a large tensor quickly.
  std::mt19937 random(seed);
  pattern_.resize(std::min<Index>(span, 1'000'003 + 30 * seed));
  const Index size = size_of(dtype_), period = std::ssize(pattern_);
  std::vector<std::byte> bytes(period * size);
  for (Index at = 0; at < period; ++at) {
    pattern_[at] = (static_cast<int>(random() % 33) - 16) / 16.0;
    store_element(dtype_, bytes.data(), at, pattern_[at]);
  }
  memory_ = device_allocate(offset_bytes_ + span * size);
  for (Index at = 0; at < span; at += period) {
    device_copy(static_cast<char*>(data()) + at * size, bytes.data(), std::min(period, span - at) * size);
  }
}

void* Tensor::data() const { return static_cast<char*>(memory_.get()) + offset_bytes_; }

double Tensor::value(Index at) const {
  double element = 0;
  device_copy(&element, static_cast<char*>(data()) + at * size_of(dtype_), size_of(dtype_));
  return load_element(dtype_, &element, 0);
}

void Tensor::poison(Index at) const {
  double element = 0;
  store_element(dtype_, &element, 0, NAN);
  device_copy(static_cast<char*>(data()) + at * size_of(dtype_), &element, size_of(dtype_));
}

Trial::Trial(const Case& given)
    : spec(given),
      x(spec.type, spec.x, spec.nhwc, spec.spare_channels, spec.offset, 1),
      w(spec.type, spec.w, spec.nhwc, 0, 0, 2),
      y(spec.type, y_sizes(spec), spec.nhwc, spec.spare_channels, spec.offset, 3),
      z(spec.type, spec.call == 'a' ? y.sizes : bias_sizes(spec), spec.nhwc, spec.spare_channels, spec.offset, 4),
      bias(spec.type, bias_sizes(spec), spec.nhwc, 0, 0, 5) {
  const int axes = static_cast<int>(spec.x.size());
  for (const auto& [descriptor, tensor] : {std::pair{&x_desc, &x}, {&y_desc, &y}, {&bias_desc, &bias}}) {
    require(cudnnCreateTensorDescriptor(descriptor));
    require(cudnnSetTensorNdDescriptor(*descriptor, spec.type, axes, tensor->sizes.data(), tensor->strides.data()));
  }
  require(cudnnCreateFilterDescriptor(&w_desc));
  require(cudnnSetFilterNdDescriptor(w_desc, spec.type, spec.nhwc ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, axes,
                                     spec.w.data()));
  require(cudnnCreateConvolutionDescriptor(&convolution));
  require(cudnnSetConvolutionNdDescriptor(convolution, axes - 2, spec.pad.data(), spec.stride.data(),
                                          spec.dilation.data(), spec.flip ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION,
                                          spec.type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
  require(cudnnSetConvolutionGroupCount(convolution, spec.groups));
  require(cudnnSetConvolutionMathType(convolution, spec.math));
  require(cudnnCreateActivationDescriptor(&activation));
  require(cudnnSetActivationDescriptor(activation, spec.activation,
                                       spec.keeps_nan ? CUDNN_PROPAGATE_NAN : CUDNN_NOT_PROPAGATE_NAN, 0));
}

Trial::~Trial() {
  for (cudnnTensorDescriptor_t descriptor : {x_desc, y_desc, bias_desc}) cudnnDestroyTensorDescriptor(descriptor);
  cudnnDestroyFilterDescriptor(w_desc);
  cudnnDestroyConvolutionDescriptor(convolution);
  cudnnDestroyActivationDescriptor(activation);
}

int Trial::call(cudnnHandle_t handle, int algorithm, void* workspace, std::size_t bytes) const {
  const float narrow[] = {static_cast<float>(spec.alpha), static_cast<float>(spec.beta)};
  const bool wide = spec.type == CUDNN_DATA_DOUBLE;
  const void* alpha = wide ? static_cast<const void*>(&spec.alpha) : &narrow[0];
  const void* beta = wide ? static_cast<const void*>(&spec.beta) : &narrow[1];
  switch (spec.call) {
    case 'f':
      return cudnnConvolutionForward(handle, alpha, x_desc, x.data(), w_desc, w.data(), convolution,
                                     cudnnConvolutionFwdAlgo_t(algorithm), workspace, bytes, beta, y_desc, y.data());
    case 'd':
      return cudnnConvolutionBackwardData(handle, alpha, w_desc, w.data(), y_desc, y.data(), convolution,
                                          cudnnConvolutionBwdDataAlgo_t(algorithm), workspace, bytes, beta, x_desc,
                                          x.data());
    case 'w':
      return cudnnConvolutionBackwardFilter(handle, alpha, x_desc, x.data(), y_desc, y.data(), convolution,
                                            cudnnConvolutionBwdFilterAlgo_t(algorithm), workspace, bytes, beta, w_desc,
                                            w.data());
    default:
      return cudnnConvolutionBiasActivationForward(handle, alpha, x_desc, x.data(), w_desc, w.data(), convolution,
                                                   cudnnConvolutionFwdAlgo_t(algorithm), workspace, bytes, beta, y_desc,
                                                   (spec.z_is_y ? y : z).data(), bias_desc, bias.data(), activation,
                                                   y_desc, y.data());
  }
}

// Every product of the layer has a sample, two channels, a tap and an output pixel. An output element fixes some of
// those, and this runs over the rest.
double Trial::sum_at(const Position& position) const {
  const int c_per_group = spec.w[1], k_per_group = spec.w[0] / spec.groups;
  std::vector<int> free_sizes = spec.call == 'w' ? y.sizes : spec.w;
  free_sizes[0] = spec.call == 'w' ? spec.x[0] : spec.call == 'd' ? k_per_group : c_per_group;
  free_sizes[1] = 1;
  Position free(position.size()), at_x = position, at_w = position, at_y = position;
  double sum = 0;
  do {
    if (spec.call == 'w') {
      at_x[0] = at_y[0] = free[0];
      at_y[1] = at_w[0];
    } else if (spec.call == 'd') {
      at_y[1] = at_w[0] = at_x[1] / c_per_group * k_per_group + free[0];
      at_w[1] = at_x[1] % c_per_group;
    } else {
      at_w[0] = at_y[1];
      at_w[1] = free[0];
    }
    at_x[1] = at_w[0] / k_per_group * c_per_group + at_w[1];
    bool inside = true;
    for (std::size_t axis = 2; axis < position.size(); ++axis) {
      (spec.call == 'w' ? at_y : at_w)[axis] = free[axis];
      const int tap = spec.flip ? spec.w[axis] - 1 - at_w[axis] : at_w[axis];
      const int shift = tap * spec.dilation[axis - 2] - spec.pad[axis - 2], step = spec.stride[axis - 2];
      if (spec.call == 'd') at_y[axis] = (at_x[axis] - shift) / step;
      if (spec.call != 'd') at_x[axis] = at_y[axis] * step + shift;
      inside = inside && at_x[axis] == at_y[axis] * step + shift && at_x[axis] >= 0 && at_x[axis] < x.sizes[axis] &&
               at_y[axis] >= 0 && at_y[axis] < y.sizes[axis];
    }
    if (!inside) continue;
    const auto factor = [&](const Tensor& tensor, const Position& at) {
      return &tensor == &output() ? 1 : tensor.first_value(offset_of(tensor, at));
    };
    sum += factor(x, at_x) * factor(w, at_w) * factor(y, at_y);
  } while (advance(free, free_sizes));
  return sum;
}

double Trial::expected_at(Index at) const {
  const std::optional<Position> position = position_of(output(), at);
  if (!position) return output().first_value(at);
  const Tensor& added = spec.call == 'a' && !spec.z_is_y ? z : output();
  const double blended = spec.alpha * sum_at(*position) + spec.beta * added.first_value(at);
  if (spec.call != 'a') return blended;
  const double biased = blended + bias.first_value((*position)[1]);
  return spec.activation == CUDNN_ACTIVATION_RELU ? std::max(biased, 0.0) : biased;
}

double Trial::error(Index samples) const {
  std::mt19937_64 random(1);
  const Index span = output().span;
  double worst = 0, largest = 0;
  for (Index sample = 0; sample < std::min(samples, span); ++sample) {
    const Index at = samples >= span ? sample : static_cast<Index>(random() % span);
    const double expected = expected_at(at), difference = std::abs(output().value(at) - expected);
    if (std::isnan(difference)) return difference;
    worst = std::max(worst, difference);
    largest = std::max(largest, std::abs(expected));
  }
  return worst / largest;
}

std::string to_text(const Case& spec) {
  const auto joined = [](const std::vector<int>& sizes) {
    std::string text;
    for (const int size : sizes) text += fmt::format("{}{}", text.empty() ? "" : "x", size);
    return text;
  };
  return fmt::format("{} {} {} x={} w={}{}{}{}{}", spec.call, name(dtype_of(spec.type)), spec.nhwc ? "NHWC" : "NCHW",
                     joined(spec.x), joined(spec.w), spec.flip ? " flipped" : "", spec.beta != 0 ? " scaled" : "",
                     spec.z_is_y ? " in-place" : "", spec.spare_channels + spec.offset > 0 ? " sliced" : "");
}

std::vector<Case> small_cases(cudnnDataType_t type) {
  const Case layers[] = {
      {},
      {.nhwc = true},
      {.x{1, 16, 4, 5, 8}, .w{16, 16, 3, 3, 3}},
      {.x{2, 8, 5, 4, 7}, .w{8, 8, 2, 3, 1}, .pad{0, 1, 0}, .stride{1, 1, 2}, .nhwc = true},
      {.x{3, 6, 11, 9}, .w{10, 3, 2, 3}, .pad{0, 2}, .stride{2, 1}, .dilation{1, 2}, .groups = 2},
      {.nhwc = true, .spare_channels = 8},
      {.spare_channels = 3, .offset = 1},
  };
  std::vector<Case> cases;
  for (Case spec : layers) {
    spec.type = type;
    for (const char call : {'f', 'd', 'w', 'a'}) {
      for (int variant = 0; variant < 4; ++variant) {
        spec.call = call;
        spec.flip = variant % 2 == 1;
        spec.alpha = variant < 2 ? 1 : 0.5;
        spec.beta = variant < 2 ? 0 : -2;
        spec.z_is_y = call == 'a' && variant == 3;
        spec.activation = variant == 1 ? CUDNN_ACTIVATION_IDENTITY : CUDNN_ACTIVATION_RELU;
        cases.push_back(spec);
      }
    }
  }
  return cases;
}

}  // namespace haloconv::cudnn_test
