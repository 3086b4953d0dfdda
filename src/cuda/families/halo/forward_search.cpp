// Lists the designs worth comparing for a forward pass or a data gradient.

#include <utility>

#include "cuda/families/cutoff.hpp"
#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/flat.hpp"
#include "cuda/families/halo/forward_design.hpp"

namespace haloconv::cuda::halo {
namespace {

struct TileSize {
  int planes, rows, columns;

  bool operator==(const TileSize&) const = default;
};

constexpr std::array kTilePixels{128, 256, 512};

std::vector<TileSize> every_tile(int pixels) {
  std::vector<TileSize> tiles;
  for (int planes = 1; planes * 64 <= pixels; planes *= 2) {
    for (int rows = 1; rows <= 32 && planes * rows * 8 <= pixels; rows *= 2) {
      const TileSize tile{planes, rows, pixels / planes / rows};
      if (rows >= 8 || tile.columns >= 64) tiles.push_back(tile);
    }
  }
  return tiles;
}

// Tiles of `pixels` that waste little more of their area than the best of them does.
std::vector<TileSize> tile_sizes(const Layer& layer, int pixels) {
  const auto covered = [&](const TileSize& tile) {
    const auto along = [&](int axis, int size) {
      return round_up(ceil_div(layer.output.size(axis), layer.axes[axis].up), size);
    };
    return 1.0 * along(0, tile.planes) * along(1, tile.rows) * along(2, tile.columns);
  };
  std::vector<TileSize> tiles = every_tile(pixels);
  double least = 1e300;
  for (const TileSize& tile : tiles) least = std::min(least, covered(tile));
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
  const int stem = layer.stem_bytes();
  if (stem > 0 && layer.axes[2].up == 1 && outer < 2) return {stem};
  const int bytes = layer.input.channels * layer.input.element_bytes();
  std::vector<int> chunks;
  for (const int chunk : {128, 64, 32}) {
    if (chunks.size() < 2 && round_up(bytes, chunk) <= 1.2 * round_up(bytes, 32)) chunks.push_back(chunk);
  }
  return chunks;
}

bool is_ever_tried(const Layer& layer, const ForwardKnobs& knobs) {
  if (knobs.winograd != 0 || knobs.swapped_operands != 0) return is_ever_paired(layer, knobs);
  const TileSize tile{knobs.planes, knobs.rows, knobs.columns};
  const auto pixels = std::ranges::find_if(kTilePixels, [&](int each) { return is_among(tile, every_tile(each)); });
  const bool is_tile = knobs.flat != 0 ? is_ever_flat(layer, knobs) : pixels != kTilePixels.end();
  constexpr std::array kSwitch{0, 1};
  return is_tile && is_among(knobs.slice, slice_sizes(layer.output.channels)) &&
         is_among(knobs.outer, std::array{0, 1, 2}) && is_among(knobs.chunk_bytes, chunk_sizes(layer, knobs.outer)) &&
         is_among(knobs.folded, kSwitch) && is_among(knobs.streamed, kSwitch) &&
         (knobs.splits == 1 || knobs.streamed != 0) &&
         (knobs.consumers == 2 || (knobs.consumers == 4 && knobs.flat == 0 && *pixels == 512));
}

// Those that may be among the candidates.
struct Designs {
  std::vector<ForwardDesign> kept;
  Cutoff cutoff{kMostCandidates};

  void add(const ForwardDesign& design) {
    if (design.cost.cycles < cutoff.cycles()) kept.push_back(design);
    cutoff.add(design.cost.cycles);
  }
};

// Tries the ways to run one tile: where the filter lives, and how many blocks share a sum.
void add_variants(const Layer& layer, const core::Gpu& gpu, ForwardKnobs knobs, Designs& designs) {
  knobs.splits = 1;
  if (const auto resident = design_forward(layer, gpu, knobs)) {
    designs.add(*resident);
    // Streaming a filter that fits beside a deep ring can only add traffic.
    if (resident->shape.stages > 2 && resident->params.items > gpu.multiprocessors / 2) return;
  }
  knobs.streamed = 1;
  const auto streamed = design_forward(layer, gpu, knobs);
  if (!streamed) return;
  designs.add(*streamed);
  knobs.splits = splits_for(*streamed, gpu);
  if (knobs.splits == 1) return;
  if (const auto split = design_forward(layer, gpu, knobs)) designs.add(*split);
}

// `knobs` has the tile, which holds so many `pixels`.
void add_tile(const Layer& layer, const core::Gpu& gpu, ForwardKnobs knobs, int pixels, std::span<const int> slices,
              std::span<const int> chunks, Designs& designs) {
  const int depth_taps = layer.axes[0].taps;
  for (const int slice : slices) {
    knobs.slice = slice;
    for (knobs.folded = 0; knobs.folded <= (depth_taps > 1 && knobs.planes == 1); ++knobs.folded) {
      // Narrow products starve the tensor cores, which is worth it only if the layer has no more channels.
      const core::Index columns = core::Index{slice} * (knobs.folded ? depth_taps : 1);
      if ((columns < 32 && slice != slices.back()) || columns * pixels > 192 * 512) continue;
      for (const int chunk : chunks) {
        knobs.chunk_bytes = chunk;
        knobs.consumers = 2;
        add_variants(layer, gpu, knobs, designs);
        knobs.consumers = 4;
        if (pixels == 512 && columns <= 48 && !knobs.flat) add_variants(layer, gpu, knobs, designs);
      }
    }
  }
}

}  // namespace

int splits_for(const ForwardDesign& whole, const core::Gpu& gpu) {
  const int chunks = whole.params.chunks, room = std::clamp(gpu.multiprocessors / whole.params.items, 1, chunks);
  return ceil_div(chunks, ceil_div(chunks, room));
}

std::vector<ForwardDesign> forward_designs(const Layer& layer, const core::Gpu& gpu) {
  Designs designs;
  designs.kept.reserve(4 * kMostCandidates);
  const std::vector<int> slices = slice_sizes(layer.output.channels);
  const auto& [depth, height, width] = layer.axes;
  for (int outer = 0; outer <= 2; ++outer) {
    const Layer::Axis& axis = outer == 1 ? height : width;
    const bool spread_out = axis.up > 1 || axis.dilation > 2 || axis.stride > 2;
    if (outer > 0 && !designs.kept.empty() && !spread_out) continue;
    const std::vector<int> chunks = chunk_sizes(layer, outer);
    for (const int pixels : kTilePixels) {
      for (const auto& [planes, rows, columns] : tile_sizes(layer, pixels))
        add_tile(layer, gpu, {.planes = planes, .rows = rows, .columns = columns, .outer = outer}, pixels, slices,
                 chunks, designs);
    }
    if (outer > 0) continue;
    for (const ForwardKnobs& tile : flat_tiles(layer, false))
      add_tile(layer, gpu, tile, flat_patch(layer, tile).run, slices, chunks, designs);
  }
  return std::move(designs.kept);
}

std::vector<ForwardDesign> adapted_designs(const Layer& layer, const core::Gpu& gpu, ForwardKnobs knobs) {
  if (!is_ever_tried(layer, knobs)) return {};
  const bool is_split = std::exchange(knobs.splits, 1) != 1;
  auto design = design_forward(layer, gpu, knobs);
  if (design && is_split) {
    knobs.splits = std::max(splits_for(*design, gpu), 2);
    design = design_forward(layer, gpu, knobs);
  }
  return design ? std::vector{*design} : std::vector<ForwardDesign>{};
}

}  // namespace haloconv::cuda::halo
