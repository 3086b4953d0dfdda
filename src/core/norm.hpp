#pragma once

#include <array>
#include <string>
#include <string_view>

#include "core/problem.hpp"

namespace haloconv::core {

// `running` is batch norm in inference.
enum class NormKind { instance, group, batch, running, rms, l2, scale, layer };
inline constexpr NormKind kLastNormKind = NormKind::layer;

// In the backward pass, y stands for its gradient.
enum NormTensor { kNormX, kNormY, kNormResidual, kNormXGradient, kNormResidualGradient, kNormTensors };

struct NormGradients {
  bool x = false, weight = false, bias = false, residual = false;
  bool x_sum = false;  // The gradient of x, summed to the shape of the bias.

  bool of_parameters() const { return weight || bias || x_sum; }
  bool of_tensors() const { return x || residual; }
};

// One pass of y = activation(normalise(x) * factor * weight + bias + residual): forward if it wants no gradient.
struct Norm {
  NormKind kind = NormKind::scale;
  DType dtype = DType::f32;
  int rank = 3;
  int align = 16;
  std::array<Index, 5> sizes{1, 1, 1, 1, 1};
  std::array<Strides, kNormTensors> strides{};
  Index groups = 1;
  double eps = 0, factor = 1;
  Activation activation;
  bool weight = false, bias = false, residual = false;
  bool per_sample = false;         // The parameters are (n, c).
  bool narrow_parameters = false;  // They and the running statistics are in the tensors' type.
  bool moments = false;            // The forward pass is given those of each sample's each channel.
  bool updates_running = false;
  NormGradients gradients;
  // The passes exchange the statistics as PyTorch's do, in an array of means and one of inverse deviations. The
  // backward pass of a running norm reads the running statistics instead. A norm over channels then has one pixel a
  // sample, and an rms norm has no means.
  bool saved = false;
  bool narrow_saved = false;  // Those two arrays are in the tensors' type.
  bool fp8 = false;           // The forward pass writes e4m3,
  bool y_scale = false;       // and first divides by a number in f32.
  // In place of y, the forward pass writes a scale and a shift for each sample's each channel, for a loader to apply.
  bool factors = false;
  bool sums = false;  // The backward pass is given the gradients of those, as OutputFusion::sums has them.

  Index samples() const { return sizes[0]; }
  Index channels() const { return sizes[1]; }
  Index pixels() const { return sizes[2] * sizes[3] * sizes[4]; }
  View view(NormTensor tensor) const { return {sizes, strides[tensor]}; }

  bool backward() const { return gradients.of_tensors() || gradients.of_parameters(); }
  bool over_channels() const { return kind == NormKind::rms || kind == NormKind::l2 || kind == NormKind::layer; }
  // Whether each mean and variance comes from x, so that gradients flow through them.
  bool measures() const { return kind <= NormKind::batch; }
  bool has_statistics() const { return kind <= NormKind::running; }
  bool shares_statistics() const { return kind == NormKind::batch || kind == NormKind::running; }
  Index group_channels() const { return kind == NormKind::group ? channels() / groups : 1; }
  Index statistics() const;
  Index saved_statistics() const { return over_channels() ? samples() : statistics(); }
  // How many values each statistic is taken over.
  Index population() const { return pixels() * group_channels() * (shares_statistics() ? samples() : 1); }
  Index parameters() const { return channels() * (per_sample ? samples() : 1); }
  // It does over any channel that has a mean of its own.
  bool x_gradient_sums_to_zero() const {
    return measures() && group_channels() == 1 && !(shares_statistics() && per_sample);
  }

  bool uses(NormTensor tensor) const;
  bool writes(NormTensor tensor) const {
    return uses(tensor) && (backward() ? tensor > kNormResidual : tensor == kNormY);
  }
  // Of the sums and the statistics, and of the parameters.
  DType real() const { return dtype == DType::f64 ? DType::f64 : DType::f32; }
  DType parameter_type() const { return narrow_parameters ? dtype : real(); }
  DType saved_type() const { return narrow_saved ? dtype : real(); }
  bool reads_running() const { return saved && backward() && kind == NormKind::running; }
  // With `saved`, the pairs of statistics lie at the start of the workspace.
  Index pair_bytes() const { return saved ? round_up(2 * statistics() * size_of(real()), 16) : 0; }
};

struct NormBuffers {
  const void *x = nullptr, *weight = nullptr, *bias = nullptr, *residual = nullptr, *moments = nullptr;
  void *y = nullptr, *statistics = nullptr, *running_mean = nullptr, *running_variance = nullptr;
  const void* y_gradient = nullptr;
  void *x_gradient = nullptr, *weight_gradient = nullptr, *bias_gradient = nullptr, *residual_gradient = nullptr;
  void *x_gradient_sum = nullptr, *workspace = nullptr;
  double momentum = 0;
  void *mean = nullptr, *inverse_deviation = nullptr;
  const void* y_scale = nullptr;
  void *scale = nullptr, *shift = nullptr;
};

// Refuses invalid sizes.
Strides dense_strides(const Norm& norm, Layout layout);

// Refuses an invalid norm. After it, no size or offset overflows an Index.
void validate(const Norm& norm);

std::string_view name(NormKind kind);
std::string to_text(const Norm& norm);

// A norm over channels scales each pixel by 1 / sqrt(weight * sum of squares + eps), or by `limit` if that is less.
// A layer norm first takes the pixel's mean away.
struct PixelScale {
  double weight, eps, limit;
};
PixelScale pixel_scale(const Norm& norm);

// The norm that applies an activation to a tensor in place, or measures the channels of the result.
Norm in_place_norm(NormKind kind, const View& view, DType dtype, int align, Activation activation);

// That of a convolution's output, in place.
Norm norm_of(const OutputNorm& norm, const View& view, DType dtype = DType::f32, int align = 16,
             Activation activation = {});

// The backward pass that makes OutputFusion::sums of x and a gradient that lie alike.
Norm summing_norm(const View& view, DType dtype, int align, Activation activation);

// A norm's tensors with as few axes as their strides allow. Samples, and then channels, count as pixels if nothing
// tells them apart.
struct NormLayout {
  struct Steps {
    Index sample = 0, channel = 0;
    Axes pixel{};
  };

  Index samples = 1, channels = 1;
  Axes pixel_sizes{1, 1, 1};  // In the order of x, the fastest first.
  std::array<Steps, kNormTensors> steps{};
  bool channels_inner = false;

  Index pixels() const { return product(pixel_sizes); }
};
// Samples that do not continue the pixels become an axis of them if they have fewer than `least_pixels`.
NormLayout layout_of(const Norm& norm, Index least_pixels = 0);

}  // namespace haloconv::core
