// Lists the designs worth comparing for a forward pass or a data gradient.

#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/convolve_design.hpp"

namespace haloconv::cuda::halo {
namespace {

struct TileSize {
  int planes, rows, columns;
};

// Tiles of `pixels` that waste little more of their area than the best of them does.
std::vector<TileSize> tile_sizes(const Layer& layer, int pixels) {
  const auto covered = [&](const TileSize& tile) {
    const auto along = [&](int axis, int size) {
      return round_up(ceil_div(layer.output.size(axis), layer.axes[axis].up), size);
    };
    return 1.0 * along(0, tile.planes) * along(1, tile.rows) * along(2, tile.columns);
  };
  std::vector<TileSize> tiles;
  double least = 1e300;
  for (int planes = 1; planes * 64 <= pixels; planes *= 2) {
    for (int rows = 1; rows <= 32 && planes * rows * 8 <= pixels; rows *= 2) {
      const TileSize tile{planes, rows, pixels / planes / rows};
      if (rows < 8 && tile.columns < 64) continue;
      tiles.push_back(tile);
      least = std::min(least, covered(tile));
    }
  }
  // Several planes only add border, so they must save area.
  double least_flat = 1e300;
  for (const TileSize& tile : tiles) least_flat = tile.planes == 1 ? std::min(least_flat, covered(tile)) : least_flat;
  std::erase_if(tiles, [&](const TileSize& tile) {
    if (tile.planes > 1) return covered(tile) > 1.1 * least || covered(tile) > 0.97 * least_flat;
    return covered(tile) > 1.2 * least_flat || covered(tile) > 1.6 * least;
  });
  return tiles;
}

// For each size of accumulator, the slice that covers the channels most evenly.
std::vector<int> slice_sizes(int channels) {
  std::vector<int> slices;
  for (const int most : {16, 32, 64, 96, 128, 192, 256}) {
    const int even = ceil_div(channels, ceil_div(channels, most));
    const int slice = round_up(even, even <= 24 ? 8 : 16);
    if (slices.empty() || slice > slices.back()) slices.push_back(slice);
  }
  return slices;
}

std::vector<int> chunk_sizes(const Layer& layer, int outer) {
  const int stem = stem_pixel_bytes(layer.input, layer.axes[2].taps);
  if (stem > 0 && layer.axes[2].up == 1 && outer < 2) return {stem};
  const int bytes = layer.input.channels * layer.input.element_bytes();
  std::vector<int> chunks;
  for (const int chunk : {128, 64, 32}) {
    if (chunks.size() < 2 && round_up(bytes, chunk) <= 1.2 * round_up(bytes, 32)) chunks.push_back(chunk);
  }
  return chunks;
}

// Tries the ways to run one tile: where the filter lives, and how many blocks share a sum.
void add_variants(const Layer& layer, const core::Gpu& gpu, ConvolveKnobs knobs, std::vector<ConvolveDesign>& designs) {
  knobs.splits = 1;
  if (const auto resident = design_convolve(layer, gpu, knobs)) {
    designs.push_back(*resident);
    // Streaming a filter that fits beside a deep ring can only add traffic.
    if (resident->shape.stages > 2 && resident->params.items > gpu.multiprocessors / 2) return;
  }
  knobs.streamed = 1;
  const auto streamed = design_convolve(layer, gpu, knobs);
  if (!streamed) return;
  designs.push_back(*streamed);
  const int chunks = streamed->params.chunks, room = std::min(gpu.multiprocessors / streamed->params.items, chunks);
  if (room < 2) return;
  knobs.splits = ceil_div(chunks, ceil_div(chunks, room));
  if (const auto split = design_convolve(layer, gpu, knobs)) designs.push_back(*split);
}

}  // namespace

std::vector<ConvolveDesign> convolve_designs(const Layer& layer, const core::Gpu& gpu) {
  std::vector<ConvolveDesign> designs;
  designs.reserve(128);
  const std::vector<int> slices = slice_sizes(layer.output.channels);
  const auto& [depth, height, width] = layer.axes;
  for (int outer = 0; outer <= 2; ++outer) {
    const Layer::Axis& axis = outer == 1 ? height : width;
    const bool spread_out = axis.up > 1 || axis.dilation > 2 || axis.stride > 2;
    if (outer > 0 && !designs.empty() && !spread_out) continue;
    const std::vector<int> chunks = chunk_sizes(layer, outer);
    for (const int pixels : {128, 256, 512}) {
      for (const TileSize& tile : tile_sizes(layer, pixels)) {
        for (const int slice : slices) {
          for (int folded = 0; folded <= (depth.taps > 1 && tile.planes == 1); ++folded) {
            // Narrow products starve the tensor cores, which is worth it only if the layer has no more channels.
            const core::Index columns = core::Index{slice} * (folded ? depth.taps : 1);
            if ((columns < 32 && slice != slices.back()) || columns * pixels > 192 * 512) continue;
            for (const int chunk : chunks) {
              ConvolveKnobs knobs{tile.planes, tile.rows, tile.columns, slice, chunk, folded, 0, outer, 2};
              add_variants(layer, gpu, knobs, designs);
              knobs.multipliers = 4;
              if (pixels == 512 && columns <= 48) add_variants(layer, gpu, knobs, designs);
            }
          }
        }
      }
    }
  }
  return designs;
}

}  // namespace haloconv::cuda::halo
