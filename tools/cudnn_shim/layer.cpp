#include "cudnn_shim/layer.hpp"

#include <algorithm>

#include "core/precision.hpp"
#include "cudnn_shim/cudnn.hpp"

namespace haloconv::cudnn {
namespace {

using kernels::elementwise::Activation;
using Ints = std::array<int, kMostAxes>;

void require(bool condition, const char* otherwise) {
  if (!condition) throw PassOn(otherwise);
}
void require_read(int status) { require(status == 0, "cuDNN cannot read back one of its descriptors"); }

Shape shape_from(int type, int axes, const Ints& sizes, const Ints& strides) {
  require(axes == 4 || axes == 5, "a tensor has neither 4 nor 5 axes");
  Shape shape{type, axes};
  std::copy_n(sizes.begin(), axes, shape.sizes.begin());
  std::copy_n(strides.begin(), axes, shape.strides.begin());
  return shape;
}

Shape read_tensor(void* descriptor) {
  int type = 0, axes = 0;
  Ints sizes{}, strides{};
  require_read(real()->cudnnGetTensorNdDescriptor(descriptor, kMostAxes, &type, &axes, sizes.data(), strides.data()));
  return shape_from(type, axes, sizes, strides);
}

Shape read_filter(void* descriptor) {
  int type = 0, format = 0, axes = 0;
  Ints sizes{};
  require_read(real()->cudnnGetFilterNdDescriptor(descriptor, kMostAxes, &type, &format, &axes, sizes.data()));
  require(format == kNchw || format == kNhwc, "the filter's channels are vectorised");
  Shape shape = shape_from(type, axes, sizes, {});
  std::int64_t stride = 1;
  const auto place = [&](int axis) {
    shape.strides[axis] = stride;
    require(!__builtin_mul_overflow(stride, shape.sizes[axis], &stride), "the filter's size overflows");
  };
  if (format == kNhwc) place(1);
  for (int axis = axes - 1; axis >= 2; --axis) place(axis);
  if (format == kNchw) place(1);
  place(0);
  return shape;
}

haloconv_dtype dtype_for(const Layer& layer, int compute, int math) {
  const int type = layer.x.type;
  if (type == kDouble && compute == kDouble) return HALOCONV_F64;
  if (type == kFloat && compute == kFloat) {
    const core::Index c_per_group = layer.w.sizes[1], k_per_group = layer.w.sizes[0] / std::max(layer.groups, 1);
    return static_cast<haloconv_dtype>(core::float32_math(math != kFmaMath, c_per_group, k_per_group));
  }
  const bool is_half = type == kHalf && (compute == kFloat || compute == kHalf);
  require(is_half || (type == kBfloat16 && compute == kFloat), "we lack this pair of data and compute types");
  require(math != kFmaMath, "CUDNN_FMA_MATH forbids the tensor cores that our 16-bit kernels use");
  return is_half ? HALOCONV_F16 : HALOCONV_BF16;
}

void read_convolution(void* descriptor, Layer& layer) {
  int rank = 0, mode = 0, compute = 0, math = 0;
  Ints pad{}, stride{}, dilation{};
  require_read(real()->cudnnGetConvolutionNdDescriptor(descriptor, kMostAxes - 2, &rank, pad.data(), stride.data(),
                                                       dilation.data(), &mode, &compute));
  require_read(real()->cudnnGetConvolutionGroupCount(descriptor, &layer.groups));
  require_read(real()->cudnnGetConvolutionMathType(descriptor, &math));
  for (const Shape* shape : {&layer.x, &layer.w, &layer.y}) {
    require(shape->axes == rank + 2, "the ranks do not agree");
    require(shape->type == layer.x.type, "the tensors' types differ");
  }
  std::copy_n(pad.begin(), rank, layer.pad.begin());
  std::copy_n(stride.begin(), rank, layer.stride.begin());
  std::copy_n(dilation.begin(), rank, layer.dilation.begin());
  layer.flipped = mode == kConvolution;
  layer.dtype = dtype_for(layer, compute, math);
}

void read_fusions(const Call& call, Layer& layer) {
  const Shape bias = read_tensor(call.bias.descriptor);
  std::array<std::int64_t, 5> wanted{};
  std::fill_n(wanted.begin(), layer.y.axes, 1);
  wanted[1] = layer.y.sizes[1];
  require(bias.sizes == wanted && (wanted[1] == 1 || bias.strides[1] == 1), "the bias is not k adjacent values");
  require(bias.type == layer.y.type, "the bias has another type than y");
  require(call.bias.data != nullptr, "the bias is null");
  layer.bias = true;

  if (scale_at(call.beta, layer.dtype) != 0) {
    layer.copies_z = call.z.data != call.y.data;
    require(read_tensor(call.z.descriptor) == layer.y, "z and y have different descriptors");
  }

  int mode = 0, nan = 0;
  double ceiling = 0;
  require_read(real()->cudnnGetActivationDescriptor(call.activation, &mode, &nan, &ceiling));
  require(mode == kRelu || mode == kIdentity, "the activation is neither ReLU nor the identity");
  if (mode == kRelu)
    layer.activation = nan == kPropagateNan ? Activation::relu_keeping_nan : Activation::relu_zeroing_nan;
}

int alignment_of(std::initializer_list<const void*> pointers) {
  std::uintptr_t bits = 16;
  for (const void* pointer : pointers) {
    require(pointer != nullptr, "a tensor is null");
    bits |= reinterpret_cast<std::uintptr_t>(pointer);
  }
  return static_cast<int>(bits & -bits);
}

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

double scale_at(const void* scale, haloconv_dtype dtype) {
  require(scale != nullptr, "alpha or beta is null");
  return dtype == HALOCONV_F64 ? *static_cast<const double*>(scale) : *static_cast<const float*>(scale);
}

Layer layer_of(const Call& call) {
  Layer layer{.pass = call.pass,
              .x = read_tensor(call.x.descriptor),
              .w = read_filter(call.w.descriptor),
              .y = read_tensor(call.y.descriptor)};
  read_convolution(call.convolution, layer);
  if (call.fused) read_fusions(call, layer);
  layer.align = alignment_of({call.x.data, call.w.data, call.y.data, layer.copies_z ? call.z.data : call.y.data});
  return layer;
}

haloconv_problem problem_of(const Layer& layer) {
  haloconv_problem problem = HALOCONV_PROBLEM_INIT;
  problem.pass = layer.pass;
  problem.dtype = layer.dtype;
  problem.rank = layer.x.axes - 2;
  problem.bias = layer.bias ? 1 : 0;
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
    problem.pad[axis] = problem.pad_end[axis] = layer.pad[axis];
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
