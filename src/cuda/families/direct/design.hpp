#pragma once

#include <optional>

#include "core/device.hpp"
#include "cuda/families/direct/layer.hpp"
#include "direct/shape.h"

namespace haloconv::cuda::direct {

using kernels::direct::Shape;
using kernels::direct::Tiling;

// A kernel's constants, and how its blocks cover the layer.
struct Design {
  Shape shape;
  Index shared_bytes;
  Index channel_tiles, group_tiles, column_tiles, row_tiles;
  Index tiles;           // Of pixels.
  Index planes, stages;  // Of a group's whole sum. In a weight gradient, each stage is another block's.

  // The blocks that one split takes, and the turns of their loops that the splits share out.
  Index blocks(const Layer& layer) const { return channel_tiles * group_tiles * (layer.is_wgrad ? stages : tiles); }
  Index turns(const Layer& layer) const { return layer.is_wgrad ? tiles : stages; }
  // The copies of the output that are left to add up; 0 if the kernel writes the output itself.
  Index partials(const Layer& layer, Index splits) const;
};

// The axes of a kernel with so many columns. `cuts_filter`: whether the filter of a line is cut into rows too.
Shape axes_of(const Layer& layer, int columns, bool cuts_filter);

// Whether a warp whose threads lie in several strips reads different banks in each.
bool strips_interleave(const Tiling& tiling, int row_pitch);

// The elements that move at once along adjacent channels: a power of two that divides `channels`, and is aligned.
int pack_of(const Layer& layer, const core::View& view, Index channels);
// Whether channels lie nearer to each other than columns.
bool has_channels_innermost(const Layer& layer, const core::View& view);

// Nothing if the tiling does not suit the layer, or does not fit the card.
std::optional<Design> design_of(const Layer& layer, const core::Gpu& gpu, const Tiling& tiling);

// `output` is the layer's, or a copy of it in the scratch.
kernels::direct::Params params_of(const Layer& layer, const Design& design, const core::View& output, Index splits);

}  // namespace haloconv::cuda::direct
