#pragma once

#include <array>

#include "core/integers.hpp"

namespace haloconv::core {

enum class ActivationKind { none, relu, leaky_relu, silu, gelu, gelu_tanh };

struct Activation {
  ActivationKind kind = ActivationKind::none;
  double slope = 0;  // Of leaky_relu below zero; otherwise 0.

  explicit operator bool() const { return kind != ActivationKind::none; }
  bool operator==(const Activation&) const = default;
};

enum class PadMode { zeros, replicate, reflect, circular };

// Whether x has a scale and a shift, and if so whether each sample has its own.
enum class Scaling { none, channel, sample };

// What happens to x before it is convolved, in the order of the members.
struct InputFusion {
  Scaling scaling = Scaling::none;
  Activation activation;  // The result is rounded to the tensor's type.
  Axes upsample{1, 1, 1};
  // A second input, x2, gives the last `join_channels` of the layer's channels, or lies in front along one axis.
  Index join_channels = 0;
  Axes join_front{};
  std::array<PadMode, 3> pad_mode{}, pad_mode_end{};

  bool changes_values() const { return scaling != Scaling::none || activation; }
  bool joins() const { return join_channels > 0 || join_front != Axes{}; }
  explicit operator bool() const { return *this != InputFusion{}; }
  bool operator==(const InputFusion&) const = default;
};

// Over the channels of each pixel, as in core::Norm, with a gain for each. Its input and its result
// may be rounded or not.
struct OutputNorm {
  enum class Kind { none, rms, l2 };
  Kind kind = Kind::none;
  double eps = 0, factor = 1;

  explicit operator bool() const { return kind != Kind::none; }
  bool operator==(const OutputNorm&) const = default;
};

// What the forward pass does with its sums, after the bias, in the order of the members, but for the norm.
struct OutputFusion {
  bool residual = false;  // It lies as y does. The sum is then rounded to the tensor's type.
  Activation activation;  // The result is rounded again.
  bool moments = false;   // The mean and the variance of each sample's each channel, as stored.
  OutputNorm norm;        // Before the activation.
  // Only a data gradient has these. With g the stored gradient, taken back through the input's activation, they are the
  // sums of g * x and of g over each sample's each channel: the gradients of the scale and of the shift, as (2, n, c).
  bool sums = false;
  Activation summed_through;  // output_fusion sets this, and `moments`, whose place they take.

  explicit operator bool() const { return *this != OutputFusion{}; }
  bool operator==(const OutputFusion&) const = default;
};

// The buffers that only fusions use.
struct FusedBuffers {
  const void *x2 = nullptr, *scale = nullptr, *shift = nullptr, *residual = nullptr;
  void *x2_gradient = nullptr, *moments = nullptr;
  const void *x_scale = nullptr, *w_scale = nullptr;  // In fp8.
  const void* gain = nullptr;
};

}  // namespace haloconv::core
