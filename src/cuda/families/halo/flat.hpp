#pragma once

#include <vector>

#include "cuda/families/halo/forward_design.hpp"

// Flat tiles, which suit small images whose sides are no multiple of 8. See kernels::halo::ForwardShape::run.
namespace haloconv::cuda::halo {

struct FlatPatch {
  int rows, span;  // Less the zeros that are shared.
  int run = 0;
  int spare_rows = 0;  // That products read behind the patch.
};

bool can_flatten(const Layer& layer);
FlatPatch flat_patch(const Layer& layer, const ForwardKnobs& tile);
// Tiles of whole rows that waste clearly less than blocks of 8 columns must. They set only the knobs of a tile.
std::vector<ForwardKnobs> flat_tiles(const Layer& layer, bool swapped_operands);
// Whether these knobs could come from flat_tiles, at a size of the layer with rows at least as long.
bool is_ever_flat(const Layer& layer, const ForwardKnobs& knobs);

}  // namespace haloconv::cuda::halo
