#include "cuda/families/halo/flat.hpp"

#include "cuda/families/halo/common.hpp"

namespace haloconv::cuda::halo {
namespace {

constexpr int kLongestRun = 512, kLongestReach = 64, kWidestProduct = 256;

int reach_of(const Layer::Axis& axis) { return (axis.taps - 1) * axis.dilation; }

// Of the patch, along the height or the width. The zeros after the image also serve as those before it.
int patch_length(const Layer& layer, int axis, int tile) {
  const Layer::Axis& along = layer.axes[axis];
  const kernels::Mapping& mapping = axis == 1 ? layer.input.assembly.height : layer.input.assembly.width;
  const int length = tile + reach_of(along);
  if (tile < layer.output.size(axis) || !mapping.is_plain()) return length;
  return length - std::clamp(std::min(along.pad, length - along.pad - layer.input.size(axis)), 0, reach_of(along));
}

// The tile of whole rows, or of whole planes, that covers the image most evenly in at most so many pixels.
ForwardKnobs even_tile(const Layer& layer, int planes, int most_pixels) {
  const int height = layer.output.size(1), width = layer.output.size(2), span = patch_length(layer, 2, width);
  const int most_rows = (most_pixels - width) / span + 1;
  ForwardKnobs tile{.planes = 1, .rows = even_part(height, most_rows, 1), .columns = width, .flat = 1};
  if (height <= most_rows) {
    const int left = most_pixels - (height - 1) * span - width;
    tile.planes = even_part(planes, left / (patch_length(layer, 1, height) * span) + 1, 1);
  }
  return tile;
}

}  // namespace

bool can_flatten(const Layer& layer) {
  const auto is_dense = [](const Layer::Axis& axis) {
    return axis.stride == 1 && axis.up == 1 && (axis.taps - 1.0) * axis.dilation <= kLongestReach;
  };
  return is_dense(layer.axes[1]) && is_dense(layer.axes[2]) && layer.stem_bytes() == 0;
}

FlatPatch flat_patch(const Layer& layer, const ForwardKnobs& tile) {
  const int rows = patch_length(layer, 1, tile.rows), span = patch_length(layer, 2, tile.columns);
  const int pixels = ((tile.planes - 1) * rows + tile.rows - 1) * span + tile.columns;
  // Two warpgroups share the blocks of a tile; one with swapped operands is cut into equal strips.
  const int run = round_up(pixels, tile.swapped_operands ? 8 * ceil_div(pixels, kWidestProduct) : 2 * 64);
  const int rows_read = reach_of(layer.axes[1]) + ceil_div(run + reach_of(layer.axes[2]), span);
  return {rows, span, run, std::max(rows_read - tile.planes * rows, 0)};
}

std::vector<ForwardKnobs> flat_tiles(const Layer& layer, bool swapped_operands) {
  const int planes = ceil_div(layer.output.size(0), layer.axes[0].up);
  const int height = layer.output.size(1), width = layer.output.size(2);
  if (!can_flatten(layer)) return {};
  const double in_blocks =
      swapped_operands && 8 * height >= kLeastSwappedPixels
          ? 0.97 * height * round_up(width, 8)
          : 0.9 * std::min(1.0 * round_up(height, 8) * round_up(width, 8), 1.0 * height * round_up(width, 64));
  std::vector<ForwardKnobs> tiles;
  for (const int most : swapped_operands ? std::array{128, 192, kWidestProduct, kMostSwappedPixels}
                                         : std::array{128, 256, 384, kLongestRun}) {
    if (width > most) continue;
    ForwardKnobs tile = even_tile(layer, planes, most);
    tile.swapped_operands = swapped_operands;
    const int run = flat_patch(layer, tile).run;
    const double covered = 1.0 * run * ceil_div(height, tile.rows) * ceil_div(planes, tile.planes) / planes;
    if (run >= kLeastSwappedPixels && covered <= in_blocks && !is_among(tile, tiles)) tiles.push_back(tile);
  }
  return tiles;
}

bool is_ever_flat(const Layer& layer, const ForwardKnobs& knobs) {
  const auto is_side = [](int size) { return size > 0 && size <= kLongestRun; };
  return knobs.flat == 1 && can_flatten(layer) && is_side(knobs.planes) && is_side(knobs.rows) &&
         is_side(knobs.columns) && knobs.columns >= layer.output.size(2) && flat_patch(layer, knobs).run <= kLongestRun;
}

}  // namespace haloconv::cuda::halo
