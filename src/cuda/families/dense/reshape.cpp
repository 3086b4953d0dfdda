#include "cuda/families/dense/reshape.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace haloconv::cuda::dense {
namespace {

using core::Convolution;
using core::Index;
using core::View;

constexpr int kSample = 0, kChannel = 1, kDepth = 2, kHeight = 3, kWidth = 4;

// Kernels keep coordinates in 32 bits, and add a few of them; strides within a sample are 32-bit byte counts.
constexpr Index kLargestCoordinate = Index{1} << 28;
constexpr Index kLargestStrideBytes = (Index{1} << 32) - 1;
// Leaves room in 64 bits for a whole slice of the filter, even if the filter has fewer channels.
constexpr Index kLargestSpan = Index{1} << 48;

// Whether each position of y reads just the same position of x along this axis.
bool is_pointwise(const Convolution& c, int axis) {
  if (axis == kSample) return true;
  const int spatial = axis - kDepth;
  return c.w.sizes[axis] == 1 && c.stride[spatial] == 1 && c.pad[spatial] == 0 && c.x.sizes[axis] == c.y.sizes[axis];
}

bool can_merge(const View& view, int outer, int inner, Index element_bytes) {
  if (view.sizes[outer] * view.sizes[inner] > kLargestCoordinate) return false;
  if (view.sizes[outer] == 1) return true;
  if (view.sizes[inner] == 1) return view.strides[outer] * element_bytes <= kLargestStrideBytes;
  return view.strides[outer] == view.sizes[inner] * view.strides[inner];
}

void merge(View& view, int outer, int inner) {
  if (view.sizes[inner] == 1) view.strides[inner] = view.strides[outer];
  view.sizes[inner] *= view.sizes[outer];
  view.sizes[outer] = 1;
  view.strides[outer] = 0;
}

void merge_pixels(Convolution& c, int outer, int inner) {
  const Index bytes = core::size_of(c.dtype);
  if (!is_pointwise(c, outer) || !is_pointwise(c, inner)) return;
  if (!can_merge(c.x, outer, inner, bytes) || !can_merge(c.y, outer, inner, bytes)) return;
  merge(c.x, outer, inner);
  merge(c.y, outer, inner);
}

// A bias, scales, moments and a norm follow the channels of the output, which must then stay as they are.
bool keeps_channels_of_x(const Convolution& c) {
  return (c.bias || c.fp8 != core::Fp8::no || c.scales_sums || c.on_output.moments || c.on_output.norm) &&
         c.pass == core::Pass::data_gradient;
}

// A filter as large as its input makes a plain matrix product, if both lie densely and in the same order.
void merge_window_into_channels(Convolution& c) {
  const core::Axes ones{1, 1, 1};
  if (c.groups != 1 || keeps_channels_of_x(c) || c.y.spatial() != ones || c.x.spatial() != c.filter() ||
      c.pad != core::Axes{} || c.dilation != ones) {
    return;
  }
  std::array<int, 4> axes{kChannel, kDepth, kHeight, kWidth};
  std::sort(axes.begin(), axes.end(), [&](int a, int b) { return c.x.strides[a] < c.x.strides[b]; });
  Index elements = 1;
  for (const int axis : axes) {
    if (c.x.sizes[axis] > 1 && (c.x.strides[axis] != elements || c.w.strides[axis] != elements)) return;
    elements *= c.x.sizes[axis];
  }
  if (elements == 1 || elements > kLargestCoordinate) return;
  for (View* view : {&c.x, &c.w}) {
    *view = {{view->sizes[0], elements, 1, 1, 1}, {view->strides[0], 1, 0, 0, 0}};
  }
}

// Where the pixels of a row follow each other densely, those of one stride can count as the channels of one pixel.
void merge_stride_into_channels(Convolution& c) {
  const Index stride = c.stride[2], channels = c.c_per_group();
  const auto is_dense = [&](const View& view) {
    return view.sizes[kWidth] % stride == 0 && view.strides[kWidth] == channels &&
           (channels == 1 || view.strides[kChannel] == 1);
  };
  if (stride == 1 || c.groups != 1 || keeps_channels_of_x(c) || c.dilation[2] != 1 || c.pad[2] % stride != 0 ||
      !is_dense(c.x) || !is_dense(c.w) || channels * stride > kLargestCoordinate) {
    return;
  }
  for (View* view : {&c.x, &c.w}) {
    view->sizes[kChannel] *= stride;
    view->strides[kChannel] = 1;
    view->sizes[kWidth] /= stride;
    view->strides[kWidth] = view->sizes[kWidth] > 1 ? channels * stride : 0;
  }
  c.pad[2] /= stride;
  c.stride[2] = 1;
}

// A packed filter has its inputs in whole products, and its outputs in eights. With few pixels to use it, packing
// takes far longer than the ordinary cores would.
bool packs_mostly_padding(const Convolution& c) {
  constexpr double kHarmlessBytes = 64 << 20, kFewPixels = 256;
  if (c.pass == core::Pass::weight_gradient || 1.0 * c.batch() * core::product(c.y.spatial()) > kFewPixels)
    return false;
  const auto [inputs, outputs] = c.pass == core::Pass::forward ? std::pair{c.c_per_group(), c.k_per_group()}
                                                               : std::pair{c.k_per_group(), c.c_per_group()};
  const Index bytes = core::size_of(c.dtype);
  const double growth = 1.0 * core::round_up(inputs, 32 / bytes) / inputs * core::round_up(outputs, 8) / outputs;
  return growth >= 4 && growth * c.w.elements() * bytes > kHarmlessBytes;
}

}  // namespace

std::string view_rejection(const View& view, core::DType type) {
  if (*std::max_element(view.sizes.begin(), view.sizes.end()) > kLargestCoordinate) return "an axis is over 2^28 long";
  if (*std::max_element(view.strides.begin() + 1, view.strides.end()) > kLargestStrideBytes / core::size_of(type))
    return "a stride within a sample is 4 GiB or more";
  return view.span() > kLargestSpan ? "a tensor spans over 2^48 elements" : "";
}

std::string common_rejection(const Convolution& c) {
  if (c.operand_type() == core::DType::f32 || c.dtype == core::DType::f64) {
    return fmt::format("{} does not run on its tensor cores", core::name(c.dtype));
  }
  if (c.batch() == 0) return "the batch is empty";
  // In fp8 there is no other family to leave it to.
  if (c.fp8 == core::Fp8::no && c.groups > 1 && std::min(c.c_per_group(), c.k_per_group()) < 8)
    return "groups of under 8 channels waste its tiles";
  for (const View* view : {&c.x, &c.y, &c.w}) {
    if (std::string reason = view_rejection(*view, c.dtype); !reason.empty()) return reason;
  }
  for (int axis = 0; axis < 3; ++axis) {
    const Index reach =
        std::max({std::abs(c.pad[axis]), c.y.spatial()[axis] * c.stride[axis], c.filter()[axis] * c.dilation[axis]});
    if (reach > kLargestCoordinate || c.stride[axis] > 1 << 16) return "padding, stride or dilation reach too far";
  }
  if (c.fp8 == core::Fp8::no && packs_mostly_padding(c))
    return "its packed filter would be over 64 MiB, mostly padding, for few pixels";
  return {};
}

Convolution reshaped(Convolution c) {
  if (c.on_input) return c;
  merge_window_into_channels(c);
  merge_stride_into_channels(c);
  merge_pixels(c, kHeight, kWidth);
  merge_pixels(c, kDepth, kWidth);
  if (c.on_output.moments || c.scales_sums) return c;
  merge_pixels(c, kSample, kWidth);
  // A tile can span planes, but not samples.
  merge_pixels(c, kSample, kDepth);
  return c;
}

}  // namespace haloconv::cuda::dense
