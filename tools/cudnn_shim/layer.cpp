#include "cudnn_shim/layer.hpp"

#include <algorithm>

#include "core/precision.hpp"
#include "cudnn_shim/cudnn.hpp"

namespace haloconv::cudnn {
namespace {

// False if only the strides differ.
bool describes(const haloconv_problem& problem, haloconv_tensor tensor, const Shape& given) {
  Shape ours;
  if (haloconv_problem_shape(&problem, tensor, ours.sizes.data(), ours.strides.data()) != HALOCONV_OK) {
    throw PassOn(haloconv_last_error());
  }
  require(ours.sizes == given.sizes, "the sizes of x, w and y do not agree");
  for (int axis = 0; axis < given.axes; ++axis) {
    if (given.sizes[axis] > 1 && ours.strides[axis] != given.strides[axis]) return false;
  }
  return true;
}

}  // namespace

haloconv_dtype dtype_of(const Layer& layer, std::int64_t compute_type, bool tf32_allowed) {
  const int type = layer.x.type;
  require(layer.w.type == type && layer.y.type == type, "the tensors' types differ");
  if (type == kDouble && compute_type == kDouble) return HALOCONV_F64;
  if (type == kFloat && compute_type == kFloat) {
    const core::Index k_per_group = layer.w.sizes[0] / std::max<core::Index>(layer.groups, 1);
    return static_cast<haloconv_dtype>(core::float32_math(tf32_allowed, layer.w.sizes[1], k_per_group));
  }
  const bool is_half = type == kHalf && (compute_type == kFloat || compute_type == kHalf);
  require(is_half || (type == kBfloat16 && compute_type == kFloat), "we lack this pair of data and compute types");
  return is_half ? HALOCONV_F16 : HALOCONV_BF16;
}

bool is_bias_of(const Shape& bias, const Shape& y) {
  std::array<std::int64_t, 5> wanted{};
  std::fill_n(wanted.begin(), y.axes, 1);
  wanted[1] = y.sizes[1];
  return bias.type == y.type && bias.sizes == wanted && (wanted[1] == 1 || bias.strides[1] == 1);
}

haloconv_problem problem_of(const Layer& layer) {
  require(layer.w.axes == layer.x.axes && layer.y.axes == layer.x.axes, "the ranks do not agree");
  haloconv_problem problem = HALOCONV_PROBLEM_INIT;
  problem.pass = layer.pass;
  problem.dtype = layer.dtype;
  problem.rank = layer.x.axes - 2;
  problem.bias = layer.bias ? 1 : 0;
  problem.activation = layer.fused_activation;
  problem.slope = layer.slope;
  problem.align = layer.align;
  problem.n = layer.x.sizes[0];
  problem.c = layer.x.sizes[1];
  problem.k = layer.w.sizes[0];
  problem.groups = layer.groups;
  for (int axis = 0; axis < problem.rank; ++axis) {
    problem.input[axis] = layer.x.sizes[axis + 2];
    problem.filter[axis] = layer.w.sizes[axis + 2];
    problem.stride[axis] = layer.stride[axis];
    problem.dilation[axis] = layer.dilation[axis];
    problem.pad[axis] = layer.pad[axis];
    problem.pad_end[axis] = layer.pad_end[axis];
  }
  // A named layout where one fits, so that a log reads as the problems that people write.
  for (const haloconv_layout layout : {HALOCONV_CHANNELS_FIRST, HALOCONV_CHANNELS_LAST}) {
    problem.layout = layout;
    const bool x = describes(problem, HALOCONV_X, layer.x), w = describes(problem, HALOCONV_W, layer.w),
               y = describes(problem, HALOCONV_Y, layer.y);
    if (x && w && y) return problem;
  }
  problem.layout = HALOCONV_STRIDED;
  std::ranges::copy(layer.x.strides, problem.x_strides);
  std::ranges::copy(layer.w.strides, problem.w_strides);
  std::ranges::copy(layer.y.strides, problem.y_strides);
  return problem;
}

}  // namespace haloconv::cudnn
