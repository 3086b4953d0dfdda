// Lists the designs that pair the outputs along one axis, for fast math.

#include "cuda/families/halo/common.hpp"
#include "cuda/families/halo/forward_design.hpp"

namespace haloconv::cuda::halo {
namespace {

// Two sets of sums must fit, so a tile has at most 128 x 192 of them.
std::vector<ForwardKnobs> tiles_of(const Layer& layer, int rows_of_tiles) {
  std::vector<ForwardKnobs> tiles;
  const auto add = [&](int rows, int columns, int slice, int swapped_operands) {
    const ForwardKnobs tile{
        .planes = 1, .rows = rows, .columns = columns, .slice = slice, .swapped_operands = swapped_operands};
    if (std::ranges::count(tiles, tile) == 0) tiles.push_back(tile);
  };
  for (const int pixels : {128, 256}) {
    for (const int rows : {1, 2, 4, 8, 16}) {
      if (rows < 8 && pixels / rows < 64) continue;
      for (const int multiple : {16, 8})
        add(rows, pixels / rows, even_part(layer.output.channels, 128 * 192 / pixels, multiple), 0);
    }
  }
  // A loader that goes through registers leaves the consumers fewer.
  for (const int rows : {8, 2}) add(rows, 128 / rows, even_part(layer.output.channels, 128, 16), 0);
  for (const int most_rows : {24, 16}) add(even_part(rows_of_tiles, most_rows, 1), 8, kSwappedSlice, 1);
  return tiles;
}

bool can_pair(const Layer& layer, int axis) {
  const Layer::Axis& along = layer.axes[axis];
  return along.taps == 3 && along.dilation == 1 && along.stride == 1 && along.up == 1 && layer.output.size(axis) > 1;
}

}  // namespace

std::vector<ForwardDesign> winograd_designs(const Layer& layer, const core::Gpu& gpu) {
  std::vector<ForwardDesign> designs;
  for (const int axis : {0, 1}) {
    if (!can_pair(layer, axis)) continue;
    for (ForwardKnobs knobs : tiles_of(layer, ceil_div(layer.output.size(1), 1 + axis))) {
      knobs.winograd = 1 + axis;
      knobs.outer = axis;
      knobs.streamed = knobs.splits = 1;
      knobs.consumers = 2;
      for (const int chunk : {128, 64}) {
        knobs.chunk_bytes = chunk;
        if (const auto design = design_forward(layer, gpu, knobs)) designs.push_back(*design);
      }
    }
  }
  return designs;
}

bool is_ever_paired(const Layer& layer, const ForwardKnobs& knobs) {
  const int axis = knobs.winograd - 1;
  if ((axis != 0 && axis != 1) || !can_pair(layer, axis) || knobs.rows < 1 || knobs.rows > 1 << 16) return false;
  const auto tiles = tiles_of(layer, knobs.rows);
  const ForwardKnobs tile{.planes = knobs.planes,
                          .rows = knobs.rows,
                          .columns = knobs.columns,
                          .slice = knobs.slice,
                          .folded = knobs.folded,
                          .swapped_operands = knobs.swapped_operands};
  return is_among(tile, tiles) && knobs.outer == axis && knobs.streamed == 1 && knobs.splits == 1 &&
         knobs.consumers == 2 && (knobs.chunk_bytes == 128 || knobs.chunk_bytes == 64);
}

}  // namespace haloconv::cuda::halo
