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

// Cell u reads the image at u * step + j * dilation - pad for j below reach(), and covers `spread` positions of
// `cells` from u * spread on.
struct Axis {
  Extent image, cells;
  Index taps = 1, tap_stride = 0;
  Index step = 1, spread = 1, shift = 0, dilation = 1, pad = 0;
  Index fold = 1;  // Pixels in a wide one: see kernels/grouped/fold.cuh. Sizes, strides and `pad` count plain pixels.

  Index reach() const { return (taps + spread - 2 - shift) / spread + 1; }
  Index cell_count() const { return core::ceil_div(cells.size, spread * fold); }
  // Positions of the image under `count` cells.
  Index footprint(Index count) const { return (count - 1) * step + (reach() - 1) * dilation + 1; }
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

  Index element_bytes() const { return core::size_of(dtype); }
  Index fold() const { return column.fold; }
  Index chunk() const { return 16 / (element_bytes() * fold()); }  // In channels.
  // Input channels that a lane of the ordinary cores loads at once.
  Index lane_inputs() const { return !tensor_cores && element_bytes() <= 4 && fan_in % 4 == 0 ? 4 : 1; }
  Index strip_cells() const { return tensor_cores ? 16 : 32 / chunk(); }
  Index planes() const { return std::min(march.step, march.reach()); }
  Index lags() const { return core::ceil_div(march.reach(), planes()); }
  Index slots() const { return planes() * row.reach() * column.reach(); }
  Index outputs() const { return march.spread * row.spread * column.spread; }
  Index taps() const { return march.taps * row.taps * column.taps; }
  Index filter_elements() const { return groups * fan_in * fan_out * march.taps * row.taps * filter.axes[2].taps; }
  Index march_cells() const { return core::ceil_div(march.cell_count(), march.dilation); }
};

// Whether every size, and every offset into the filter, suits the kernels' 32-bit arithmetic.
bool fits_32_bits(const core::Convolution& convolution);

struct Arrangement {
  // A volume marches along its depth. Pictures march along their height, with samples for rows, or else along the
  // batch.
  bool along_batch = false;
  Index fold = 1;
};

// Nothing if the problem cannot be arranged so.
std::optional<Geometry> geometry_of(const core::Convolution& convolution, const core::Gpu& gpu,
                                    const Arrangement& arrangement);

}  // namespace haloconv::cuda::grouped
