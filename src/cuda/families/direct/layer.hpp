#pragma once

#include <array>
#include <string>

#include "core/convolution.hpp"

namespace haloconv::cuda::direct {

using core::Index;

// As kernels::direct::Axis, with its sizes.
struct Axis {
  int source = -1;  // The axis of the tensors, from 2; -1 if there is none. Of merged axes, the innermost.
  Index image_size = 1, cell_size = 1, taps = 1, stride = 1, spread = 1, dilation = 1, pad = 0;

  Index stride_in(const core::View& view) const { return source < 0 ? 0 : view.strides[source]; }
};

// A pass as the kernels see it: an image, a filter, and cells, which are the output or in a weight gradient y.
struct Layer {
  core::DType dtype;
  bool is_wgrad;  // Whether it is a weight gradient.
  bool flips;     // Whether it is a data gradient.
  bool is_wgrad_slab;
  int align;
  Index groups, image_channels, cell_channels;  // The latter two, of a group.
  core::View image, cells, filter;
  Axis depth, row, column;

  Index batch() const { return cells.sizes[0]; }
  Index element_bytes() const { return core::size_of(dtype); }
  // A line has only columns. The kernels cut it into rows.
  bool is_line() const { return row.source < 0; }
  const core::View& output() const { return is_wgrad ? filter : cells; }
};

// Coordinates are ints, and a tile may reach well past its image.
bool fits_32_bits(const core::Convolution& convolution);

// Why the kernels cannot serve it; empty if they can.
std::string rejection(const core::Convolution& convolution);

// Leaves out axes of one position, and merges neighbours along which the filter does nothing.
Layer layer_of(const core::Convolution& convolution);

}  // namespace haloconv::cuda::direct
