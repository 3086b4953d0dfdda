#include "core/convolution.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"

namespace haloconv::core {
namespace {

View canonical_view(const Problem& problem, Tensor tensor) {
  View view = view_of(problem, tensor);
  for (int axis = 0; axis < 5; ++axis) {
    if (view.sizes[axis] == 1) view.strides[axis] = 0;
  }
  return view;
}

bool adds_bias(const Problem& problem) { return problem.bias && problem.pass == Pass::forward; }

void untranspose(Convolution& convolution) {
  if (convolution.pass == Pass::bias_gradient) {
    // It still sums the user's y. Only the sizes of w change, so that k_per_group() counts the channels of y.
    convolution.w.sizes[0] = convolution.y.sizes[1];
    convolution.w.sizes[1] = convolution.x.sizes[1] / convolution.groups;
    convolution.w.strides = {};
    return;
  }
  std::swap(convolution.x, convolution.y);
  if (convolution.pass == Pass::weight_gradient) return;
  convolution.pass = convolution.pass == Pass::forward ? Pass::data_gradient : Pass::forward;
}

}  // namespace

bool can_lower(const Problem& problem) {
  return (!problem.transposed && problem.pass != Pass::data_gradient) || !input_fusion(problem);
}

Convolution lower(const Problem& problem) {
  if (!can_lower(problem)) fail(Failure::internal, "no convolution has the input fusions of this pass");
  Convolution convolution{.pass = problem.pass,
                          .dtype = problem.dtype,
                          .math = problem.math,
                          .bias = adds_bias(problem),
                          .align = std::max(problem.align, static_cast<int>(size_of(dtype_of(problem, Tensor::x)))),
                          .groups = problem.groups,
                          .x = canonical_view(problem, Tensor::x),
                          .w = canonical_view(problem, Tensor::w),
                          .y = canonical_view(problem, Tensor::y),
                          .stride = problem.stride,
                          .dilation = problem.dilation,
                          .pad = problem.pad,
                          .on_input = input_fusion(problem),
                          .on_output = output_fusion(problem),
                          .fp8 = problem.fp8};
  if (convolution.on_input.joins()) convolution.x2 = canonical_view(problem, Tensor::x2);
  if (problem.transposed) untranspose(convolution);
  for (int axis = 0; axis < 3; ++axis) {
    if (convolution.y.spatial()[axis] == 1) convolution.stride[axis] = 1;
    if (convolution.filter()[axis] == 1) convolution.dilation[axis] = 1;
  }
  return convolution;
}

Buffers lower(const Problem& problem, const Arguments& arguments) {
  Buffers buffers{.image = reads(problem.pass, Tensor::x) ? arguments.x : arguments.y,
                  .bias = adds_bias(problem) ? arguments.bias : nullptr,
                  .output = arguments.output,
                  .workspace = arguments.workspace,
                  .alpha = arguments.alpha,
                  .beta = arguments.beta,
                  .fused = arguments.fused};
  if (problem.fp8 == Fp8::no) buffers.fused.x_scale = buffers.fused.w_scale = nullptr;
  if (problem.pass == Pass::data_gradient) buffers.fused.residual = arguments.x;  // It lies as the output does.
  if (reads(problem.pass, Tensor::w)) {
    buffers.other = arguments.w;
    buffers.packed_filter = arguments.packed_filter;
  } else if (problem.pass == Pass::weight_gradient) {
    buffers.other = arguments.y;
    if (problem.transposed) std::swap(buffers.image, buffers.other);
  }
  return buffers;
}

}  // namespace haloconv::core
