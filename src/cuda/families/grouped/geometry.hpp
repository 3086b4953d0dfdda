#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "core/convolution.hpp"
#include "core/device.hpp"
#include "grouped/params.h"

// A problem in the terms of kernels/grouped/params.h: `image` is read with a halo, and `cells` is the other tensor.
namespace haloconv::cuda::grouped {

using core::Index;

struct Extent {
  Index size = 1, stride = 0;
};

// Cell u reads the image at u * step + j * dilation - pad for j below reach, and covers `spread` positions of
// `cells` from u * spread on.
struct Axis {
  Extent image, cells;
  Index taps = 1, tap_stride = 0;
  Index step = 1, spread = 1, shift = 0, dilation = 1, pad = 0;
  Index fold = 1;  // Pixels in a wide one: see kernels/grouped/fold.cuh. Sizes, strides and `pad` count plain pixels.
  Index reach = 1, cell_count = 1;  // These follow from the rest.

  // Positions of the image under `count` cells.
  Index footprint(Index count) const { return (count - 1) * step + (reach - 1) * dilation + 1; }
};

struct Geometry {
  core::DType dtype = core::DType::f32;
  bool correlates = false, tensor_cores = false;
  Index align = 16, groups = 1;
  Index fan_in = 1, fan_out = 1;
  Index image_channel_stride = 0, cell_channel_stride = 0;
  kernels::grouped::Filter filter{};
  Axis outer, march, row, column;
  bool folds_along_rows = false;

  // These follow from the rest. A search reads them thousands of times, and most take a division.
  Index chunk = 1;        // In channels.
  Index lane_inputs = 1;  // Input channels that a lane of the ordinary cores loads at once.
  Index strip_cells = 1, planes = 1, lags = 1, slots = 1, march_cells = 1;

  Index element_bytes() const { return core::size_of(dtype); }
  Index fold() const { return column.fold; }
  Index outputs() const { return march.spread * row.spread * column.spread; }
  Index taps() const { return march.taps * row.taps * column.taps; }
  Index filter_elements() const { return groups * fan_in * fan_out * march.taps * row.taps * filter.axes[2].taps; }
};

// Whether every size, and every offset into the filter, suits the kernels' 32-bit arithmetic.
bool fits_32_bits(const core::Convolution& convolution);

struct Arrangement {
  // A volume marches along its depth. Pictures march along their height, with samples for rows, or else along the
  // batch.
  bool along_batch = false;
  Index fold = 1;

  bool operator==(const Arrangement&) const = default;
};

// Nothing if the problem cannot be arranged so.
std::optional<Geometry> geometry_of(const core::Convolution& convolution, const core::Gpu& gpu,
                                    const Arrangement& arrangement);

}  // namespace haloconv::cuda::grouped
