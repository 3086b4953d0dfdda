#pragma once

#include "core/convolution.hpp"
#include "cpu/tiled/axis.hpp"
#include "cpu/tiled/mover.hpp"

namespace haloconv::cpu {

// What the lanes of a vector hold.
enum class Lanes { channels, groups, positions };

// The directions in which a pass is cut into blocks. The first four are the outputs of the four axes (the batch is
// one, with a single tap), and the next four their taps.
enum Cut { kBatch, kDepth, kHeight, kWidth, kTaps, kInChannels = kTaps + 4, kOutChannels, kGroups, kCuts };
inline constexpr int kAxes = kTaps;
using Extents = std::array<Index, kCuts>;

// A pass, and how it is laid on vectors. Every pass relates three tensors:
//   tile[out channel, output] ~ sum of image[in channel, output and tap] * filter[out channel, in channel, tap]
// The forward pass and the data gradient write the tile. The weight gradient reads it and writes the filter. The bias
// gradient is the weight gradient of a 1x1x1 filter over one channel of ones.
struct Scheme {
  Scheme(const core::Convolution& convolution, core::VectorSet vector_set, Lanes lane_use);

  core::Pass pass;
  core::DType dtype;
  bool bias;
  std::array<Axis, kAxes> axes;
  Extents sizes{};                 // Channels are those of one group.
  Dims image{}, tile{}, filter{};  // The user's strides.

  core::VectorSet vectors;
  Lanes lanes;
  const vector::Arithmetic* arithmetic;
  Index element_bytes;  // Of staged values.
  // One of these is the number of lanes, and the others are 1.
  Index channel_lanes = 1, group_lanes = 1, position_lanes = 1;
  vector::Form form = vector::kScalarTimesVector;
  Index columns = 1;           // The vectors of output channels that the kernel holds: a panel.
  bool planar_window = true;   // Each channel of the staged image is contiguous; or else each position is.
  bool tile_in_place = false;  // The kernel can sum straight into the user's output.

  bool writes_filter() const { return pass == core::Pass::weight_gradient || pass == core::Pass::bias_gradient; }
  Index panel_channels() const { return columns * channel_lanes; }
  const vector::Multiplier& multiplier(Index of_columns) const { return arithmetic->multipliers[form][of_columns - 1]; }
  // Lanes of positions cannot interleave, so each phase of the width has its own part of a tile's row.
  Index width_parts(Index width) const;
  Index padded_part_width(Index width) const;
  // The most steps in one call of the kernel: its operand b should stay in the first-level cache.
  Index steps_per_call() const;
};

}  // namespace haloconv::cpu
