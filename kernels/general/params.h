#pragma once

#include "common/team.h"
#include "common/types.h"

namespace haloconv::kernels::general {

constexpr int kBlockThreads = 256;

// Numbers the elements of a tensor. Digit 0 varies fastest; digit d runs along axis `axes[d]`.
struct Numbering {
  i64 count;
  i64 sizes[5], strides[5];
  int axes[5];
};

struct Axis {
  i64 x_size, y_size, taps, stride, dilation, pad;
  // With g = gcd(stride, dilation), the taps that reach one position of x lie stride / g apart, and come from
  // positions of y that lie dilation / g apart. `inverse` is that of y_step modulo tap_step.
  i64 gcd, tap_step, y_step, inverse;
};

struct GatherParams {
  Numbering output;
  Axis axes[3];
  i64 image_strides[5];
  // Of the filter: from group to group, and along the output's and the image's channels within a group.
  i64 group_stride, output_channel_stride, image_channel_stride, tap_strides[3];
  i64 output_channels, image_channels;  // Of a group.
  int channels_innermost;
  // Where threads share a sum, its four loops are dealt out by so many bits of a thread's rank and split, the innermost
  // loop by the lowest.
  int share_bits[4];
  Teams teams;
  int splits;
};

struct CorrelateParams {
  Numbering output;
  Axis axes[3];
  i64 x_strides[5], y_strides[5];
  i64 batch, c_per_group, k_per_group;
  Teams teams;
  int splits;
  int y_only;  // For the bias gradient: every x counts as 1.
};

}  // namespace haloconv::kernels::general
