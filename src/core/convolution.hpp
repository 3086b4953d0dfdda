#pragma once

#include "core/problem.hpp"

namespace haloconv::core {

// A problem as back ends see it: never transposed, since a transposed layer is an ordinary one with x and y
// exchanged and its forward pass is that layer's data gradient. With g the group of output channel k,
//   y[n, k, o] = sum over c, t of  x[n, g * c_per_group + c, o * stride + t * dilation - pad] * w[k, c, t]
// where positions outside x are zero. The far padding is whatever the size of y implies.
//
// The stride of an axis of size 1 carries no meaning; it is set to 0. Likewise `stride` is 1 where y has one
// position, and `dilation` is 1 where the filter has one tap.
struct Convolution {
  Pass pass = Pass::forward;
  DType dtype = DType::f32;
  Math math = Math::strict;
  bool bias = false;  // Added along the channels of the output, which is x in a data gradient.
  int align = 16;
  Index groups = 1;
  View x, w, y;  // The bias gradient always sums this y, and does not use x or w.
  Axes stride{1, 1, 1}, dilation{1, 1, 1}, pad{};
  // Only families that fuse see these set. `x` is the tensor as it is stored, before the input's fusions, which only
  // an untransposed forward pass or weight gradient has. The output's fusions apply to whatever tensor is written.
  InputFusion on_input;
  View x2;
  OutputFusion on_output;
  Fp8 fp8 = Fp8::no;  // Only families that take fp8 see it set. It is of the two tensors that are read.
  // Then its scratch must stay within 128 MiB, and only kernels/reduction may write the output, since the sums go on.
  bool is_wgrad_slab = false;
  Index spare_bytes = Index{256} << 20;  // What its route leaves of the workspace.
  bool is_copy = false;                  // Whether its route only copies a tensor.
  // Only the dense families see these set, when they run on such terms: the tensors that are read are f16 whatever
  // `dtype` is, and each sum is multiplied by x_scale[sample] * w_scale[channel].
  bool has_f16_operands = false, scales_sums = false;

  DType operand_type() const { return fp8 != Fp8::no ? DType::e4m3 : has_f16_operands ? DType::f16 : dtype; }
  Index batch() const { return y.sizes[0]; }
  Index c_per_group() const { return w.sizes[1]; }
  Index k_per_group() const { return w.sizes[0] / groups; }
  Axes filter() const { return w.spatial(); }
};

// Whether a Convolution can express the problem's input fusions. Lowering any other problem is an internal error.
bool can_lower(const Problem& problem);
Convolution lower(const Problem& problem);

// The pointers of one run, by role:
//   pass             image   other   output
//   forward          x       w       y
//   data gradient    y       w       x
//   weight gradient  x       y       w
//   bias gradient    y       -       bias
// output = alpha * result + bias + beta * output, rounded once; with beta 0 the output is not read.
struct Buffers {
  const void* image = nullptr;
  const void* other = nullptr;
  const void* bias = nullptr;
  void* output = nullptr;
  void* workspace = nullptr;            // 16-byte aligned.
  const void* packed_filter = nullptr;  // If set, it replaces `other`.
  double alpha = 1, beta = 0;
  FusedBuffers fused;
};

// The user's tensors, as haloconv_arguments names them.
struct Arguments {
  const void *x = nullptr, *w = nullptr, *y = nullptr, *bias = nullptr;
  void* output = nullptr;
  double alpha = 1, beta = 0;
  void* workspace = nullptr;
  std::uint64_t workspace_bytes = 0;
  void* stream = nullptr;
  const void* packed_filter = nullptr;
  FusedBuffers fused;
};

Buffers lower(const Problem& problem, const Arguments& arguments);

}  // namespace haloconv::core
