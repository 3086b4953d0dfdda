#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"
#include "cuda/families/direct/layer.hpp"
#include "fft/params.h"

namespace haloconv::cuda::fft {

using core::Index;
using direct::Layer;
using kernels::fft::Level;

// A tile's planes, rows and columns of reals. Each is a power of two.
using Tile = std::array<Index, 3>;

// How a layer becomes the products of kernels::fft::Params.
struct Design {
  Tile tile;
  Level inner;
  std::optional<Level> outer;  // If a tile is more than a block holds.
  Tile steps, counts;          // Of tiles along each axis: the outputs of one, and their number.
  Index tiles;                 // Of all samples.
  bool transforms_image;       // Whether each tile of the image has one use, so that its spectrum is never stored.
  // So that the spectra fit the workspace, the launches repeat for slabs of so many groups and tiles.
  Index slab_groups, slab_tiles;
  Index splits;    // Of a slab's tiles, in a weight gradient.
  Index partials;  // Copies of the weight gradient that are left to add up, or 0.

  Index spectrum_bytes() const { return Index{8} << inner.tile_bits(); }
  bool stores_image() const { return outer || !transforms_image; }
};

// The counts of kernels::fft::Params for so many tiles.
struct Product {
  Index m, n, r;
};
Product product_of(const Layer& layer, Index tiles);

inline std::array<direct::Axis, 3> axes_of(const Layer& layer) { return {layer.depth, layer.row, layer.column}; }

// Nothing if the tile does not suit the layer, or does not fit the card or the workspace.
std::optional<Design> design_of(const Layer& layer, const core::Gpu& gpu, const Tile& tile);

core::Estimate estimate_of(const Layer& layer, const core::Gpu& gpu, const Design& design);

}  // namespace haloconv::cuda::fft
