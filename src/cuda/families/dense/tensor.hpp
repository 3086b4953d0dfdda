#pragma once

#include "core/convolution.hpp"
#include "loaders/patch.h"

namespace haloconv::cuda::dense {

struct Tensor {
  core::View view;
  core::DType dtype;
  int align;     // Bytes.
  int channels;  // Of a group.
  // For an input with fusions, of which `view` is the first part as it is stored.
  kernels::Assembly assembly{};
  core::View second{};
  bool scales_by_sample = false;
  float slope = 0;

  int element_bytes() const { return static_cast<int>(core::size_of(dtype)); }
  int front_planes() const { return assembly.join == kernels::kJoinPlanes ? static_cast<int>(second.sizes[2]) : 0; }
  // After upsampling and joining.
  int size(int spatial_axis) const {
    const kernels::Mapping& along = spatial_axis == 0   ? assembly.depth
                                    : spatial_axis == 1 ? assembly.height
                                                        : assembly.width;
    return static_cast<int>(view.sizes[2 + spatial_axis] << along.doubled) + (spatial_axis == 0 ? front_planes() : 0);
  }
  Tensor second_alone() const { return {second, dtype, align, channels}; }
  double stored_bytes() const { return 1.0 * (view.elements() + second.elements()) * element_bytes(); }
  bool channels_adjacent() const { return view.strides[1] == 1; }
  // The most elements, up to `most`, that one aligned access can take along the channels, or along a row.
  int channel_vector(int most) const;
  int pixel_vector(int most) const;
  kernels::Image image() const;
};

// x, with what is joined to it and done to it.
Tensor assembled_input(const core::Convolution& convolution);

// The largest power of two, up to `most`, that divides the length of a run along `axis` and the start of every run.
int vector_along(const Tensor& tensor, int axis, core::Index length, int most);

// What it costs to split each sector of a channels-first output `splits` times between blocks, as bytes of traffic.
double split_sector_bytes(const core::View& output, core::Index element_bytes, double splits);

// Whether a tensor map can describe the tensor with `inner_axis` innermost.
bool is_mappable(const Tensor& tensor, int inner_axis);
inline constexpr int kLargestBox = 256, kLargestBoxStep = 8;

// Whether the taps of a filter row can become the channels of one pixel.
bool can_be_stem(const Tensor& tensor, core::Index column_taps);
// The size of a stem's pixel, or 0 if the layer is no stem.
int stem_pixel_bytes(const Tensor& tensor, core::Index column_taps, int most_channels = 6);

}  // namespace haloconv::cuda::dense
