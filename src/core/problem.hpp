#pragma once

#include <array>
#include <optional>

#include "core/dtype.hpp"
#include "core/fusion.hpp"
#include "core/integers.hpp"

namespace haloconv::core {

enum class Pass { forward, data_gradient, weight_gradient, bias_gradient };
enum class Layout { first, last, strided };
enum class Math { strict, fast };
// Whether x, x2 and w are e4m3, and if so whether w has one scale or one for each output channel. x has one.
enum class Fp8 { no, tensor, channel };
enum class Tensor { x, w, y, x2 };

using Strides = std::array<Index, 5>;
using Position = std::array<Index, 5>;

// Sizes and element strides of (outer, channel, depth, height, width).
struct View {
  std::array<Index, 5> sizes{};
  Strides strides{};

  Index elements() const { return product(sizes); }
  Axes spatial() const { return {sizes[2], sizes[3], sizes[4]}; }
  // Elements from the first to just past the last; 0 if empty. Strides are never negative.
  Index span() const;
};

inline Index offset_of(const View& view, const Position& at) {
  const Strides& step = view.strides;
  return at[0] * step[0] + at[1] * step[1] + at[2] * step[2] + at[3] * step[3] + at[4] * step[4];
}
Strides dense_strides(const std::array<Index, 5>& sizes, Layout layout);
// `count` adjacent values.
constexpr View adjacent(Index count) { return {{count, 1, 1, 1, 1}, {1, 0, 0, 0, 0}}; }

// One pass of one layer, as its user describes it. Held as 3D: a lower rank leaves the leading axes at their defaults.
struct Problem {
  Pass pass = Pass::forward;
  DType dtype = DType::f32;
  Layout layout = Layout::first;
  Math math = Math::strict;
  int rank = 3;
  bool transposed = false;
  bool bias = false;  // Only the forward pass adds it.
  int align = 16;     // Bytes, of the images and the filter.
  Index n = 1, c = 1, k = 1, groups = 1;
  Axes input{1, 1, 1}, filter{1, 1, 1}, stride{1, 1, 1}, dilation{1, 1, 1};
  Axes pad{}, pad_end{}, output_pad{};
  Strides x_strides{}, w_strides{}, y_strides{};  // With Layout::strided.
  InputFusion on_input;    // `input` is the size of x itself, and `c` counts the channels of x2 too.
  OutputFusion on_output;  // Only the forward pass has it, but for its sums.
  Strides x2_strides{};    // With Layout::strided.
  Fp8 fp8 = Fp8::no;

  bool operator==(const Problem&) const = default;
};

// Refuses an invalid problem. After it, no size, byte count or coordinate of the problem overflows an Index.
// The functions below expect a valid problem.
void validate(const Problem& problem);

// The input that is padded: x upsampled, with whatever x2 adds in front.
Axes joined_size(const Problem& problem);
// The same with the padding that is not zeros.
Axes assembled_size(const Problem& problem);
Axes output_size(const Problem& problem);
// With no join, x2 has no channels.
View view_of(const Problem& problem, Tensor tensor);

inline DType dtype_of(const Problem& problem, Tensor tensor) {
  return problem.fp8 != Fp8::no && tensor != Tensor::y ? DType::e4m3 : problem.dtype;
}

// Nothing for the bias gradient, which writes k adjacent values.
std::optional<Tensor> written_tensor(Pass pass);
bool reads(Pass pass, Tensor tensor);

// The fusions that make a difference to this pass. A side with no padding has no mode.
InputFusion input_fusion(const Problem& problem);
OutputFusion output_fusion(const Problem& problem);
// Whether the layer may have OutputFusion::sums.
inline bool can_sum(const Problem& problem) {
  return !problem.transposed && problem.on_input == InputFusion{Scaling::sample, problem.on_input.activation};
}
inline bool is_fused(const Problem& problem) { return input_fusion(problem) || output_fusion(problem); }

// Of direct convolution, counting a multiply-add as two.
double flops(const Problem& problem);

}  // namespace haloconv::core
