#include "cuda/families/dense/tensor.hpp"

namespace haloconv::cuda::dense {

using core::Index;

int vector_along(const Tensor& tensor, int axis, Index length, int most) {
  if (tensor.view.strides[axis] != 1) return 1;
  Index bits = length | most | tensor.align / tensor.element_bytes();
  for (int other = 0; other < 5; ++other) bits |= other == axis ? 0 : tensor.view.strides[other];
  const int vector = static_cast<int>(bits & -bits);
  return tensor.assembly.join ? vector_along(tensor.second_alone(), axis, length, vector) : vector;
}

double split_sector_bytes(const core::View& output, core::Index element_bytes, double splits) {
  // Parts that meet in L2 cost little.
  constexpr double kBytesOfASplit = 8, kCachedBytes = 16 << 20;
  if (output.strides[1] == 1) return 0;
  const double elements = std::max(static_cast<double>(output.elements()) - kCachedBytes / element_bytes, 0.0);
  return elements * kBytesOfASplit * splits;
}

bool is_mappable(const Tensor& tensor, int inner_axis) {
  const int piece = 16 / tensor.element_bytes();
  for (int axis = 0; axis < 5; ++axis) {
    const Index stride = tensor.view.strides[axis];
    if (tensor.view.sizes[axis] > 1 && (stride == 0 || stride >= Index{1} << 37)) return false;
  }
  if (tensor.assembly.join && !is_mappable(tensor.second_alone(), inner_axis)) return false;
  return vector_along(tensor, inner_axis, 0, piece) == piece;
}

int Tensor::channel_vector(int most) const { return vector_along(*this, 1, channels, most); }
int Tensor::pixel_vector(int most) const { return vector_along(*this, 4, view.sizes[4], most); }

kernels::Image Tensor::image() const {
  const auto bytes = [&](int axis) { return static_cast<kernels::u32>(view.strides[axis] * element_bytes()); };
  const auto stored = [&](int axis) { return static_cast<int>(view.sizes[axis]); };
  return {view.strides[0] * element_bytes(), bytes(1), bytes(2), bytes(3), bytes(4), stored(2), stored(3), stored(4)};
}

bool can_be_stem(const Tensor& tensor, Index column_taps) {
  return column_taps > 1 && column_taps <= 1 << 16 && Index{tensor.channels} * tensor.element_bytes() <= 16 &&
         tensor.assembly.is_plain() && tensor.dtype != core::DType::e4m3;
}

int stem_pixel_bytes(const Tensor& tensor, Index column_taps, int most_channels) {
  const Index bytes = column_taps * tensor.channels * tensor.element_bytes();
  if (!can_be_stem(tensor, column_taps) || tensor.channels > most_channels || bytes > 128) return 0;
  return bytes <= 32 ? 32 : bytes <= 64 ? 64 : 128;
}

Tensor assembled_input(const core::Convolution& c) {
  Tensor tensor{c.x, c.operand_type(), c.align, static_cast<int>(c.c_per_group())};
  const core::InputFusion& fusion = c.on_input;
  const auto mapping = [&](int axis) {
    return kernels::Mapping{static_cast<int>(fusion.pad_mode[axis]), static_cast<int>(fusion.pad_mode_end[axis]),
                            fusion.upsample[axis] == 2};
  };
  tensor.assembly = {.depth = mapping(0),
                     .height = mapping(1),
                     .width = mapping(2),
                     .join = fusion.join_channels > 0 ? kernels::kJoinChannels
                             : fusion.joins()         ? kernels::kJoinPlanes
                                                      : kernels::kNoJoin,
                     .scaled = fusion.scaling != core::Scaling::none,
                     .activation = static_cast<int>(fusion.activation.kind)};
  if (fusion.joins()) tensor.second = c.x2;
  tensor.scales_by_sample = fusion.scaling == core::Scaling::sample;
  tensor.slope = static_cast<float>(fusion.activation.slope);
  return tensor;
}

}  // namespace haloconv::cuda::dense
