#include "cudnn_shim/legacy.hpp"

#include <algorithm>

#include "cudnn_shim/cudnn.hpp"

namespace haloconv::cudnn {
namespace {

using kernels::elementwise::Activation;
using Ints = std::array<int, kMostAxes>;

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

void read_convolution(void* descriptor, Layer& layer) {
  int rank = 0, mode = 0, compute = 0, math = 0, groups = 0;
  Ints pad{}, stride{}, dilation{};
  require_read(real()->cudnnGetConvolutionNdDescriptor(descriptor, kMostAxes - 2, &rank, pad.data(), stride.data(),
                                                       dilation.data(), &mode, &compute));
  require_read(real()->cudnnGetConvolutionGroupCount(descriptor, &groups));
  require_read(real()->cudnnGetConvolutionMathType(descriptor, &math));
  require(layer.x.axes == rank + 2, "the ranks do not agree");
  std::copy_n(pad.begin(), rank, layer.pad.begin());
  std::copy_n(stride.begin(), rank, layer.stride.begin());
  std::copy_n(dilation.begin(), rank, layer.dilation.begin());
  layer.pad_end = layer.pad;
  layer.groups = groups;
  layer.flipped = mode == kConvolution;
  layer.dtype = dtype_of(layer, compute, math != kFmaMath);
  require(math != kFmaMath || (layer.dtype != HALOCONV_F16 && layer.dtype != HALOCONV_BF16),
          "CUDNN_FMA_MATH forbids the tensor cores that our 16-bit kernels use");
}

void read_fusions(const LegacyCall& given, Call& call) {
  Layer& layer = call.layer;
  require(is_bias_of(read_tensor(given.bias.descriptor), layer.y), "the bias is not k adjacent values of y's type");
  require(given.bias.data != nullptr, "the bias is null");
  layer.bias = true;
  call.bias = given.bias.data;

  if (call.beta != 0) {
    require(read_tensor(given.z.descriptor) == layer.y, "z and y have different descriptors");
    require(given.z.data != nullptr, "z is null");
    call.z = given.z.data;
  }

  int mode = 0, nan = 0;
  double ceiling = 0;
  require_read(real()->cudnnGetActivationDescriptor(given.activation, &mode, &nan, &ceiling));
  require(mode == kRelu || mode == kIdentity, "the activation is neither ReLU nor the identity");
  if (mode == kRelu)
    layer.activation = nan == kPropagateNan ? Activation::relu_keeping_nan : Activation::relu_zeroing_nan;
}

// Alpha or beta, whose type follows the data's.
double scale_at(const void* scale, haloconv_dtype dtype) {
  require(scale != nullptr, "alpha or beta is null");
  return dtype == HALOCONV_F64 ? *static_cast<const double*>(scale) : *static_cast<const float*>(scale);
}

}  // namespace

Call call_of(const LegacyCall& given) {
  Call call{.layer = {.pass = given.pass,
                      .x = read_tensor(given.x.descriptor),
                      .w = read_filter(given.w.descriptor),
                      .y = read_tensor(given.y.descriptor)},
            .handle = given.handle,
            .x = given.x.data,
            .w = given.w.data,
            .y = given.y.data,
            .workspace = given.workspace,
            .workspace_bytes = given.workspace_bytes};
  read_convolution(given.convolution, call.layer);
  call.alpha = scale_at(given.alpha, call.layer.dtype);
  call.beta = scale_at(given.beta, call.layer.dtype);
  if (given.fused) read_fusions(given, call);
  return call;
}

}  // namespace haloconv::cudnn
