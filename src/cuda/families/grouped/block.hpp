#pragma once

#include <optional>

#include "cuda/families/grouped/geometry.hpp"
#include "grouped/params.h"

namespace haloconv::cuda::grouped {

// What one block takes on.
struct Tiling {
  Index warps = 8, strips = 4;  // A warp has `strips` strips of cells.
  Index groups = 1, rows = 1, columns = 1;
  Index hold = 0;   // Whether a convolution keeps its weights in registers.
  Index parts = 1;  // Blocks that share the slots of a weight gradient.
};

// The arguments of a mover in kernels/grouped/movers.cuh.
struct Access {
  Index bytes = 0, pixels = 1, slots = 1;
};

// A tiling, worked out.
struct Block {
  Tiling tiling;
  kernels::grouped::Params params{};  // All but the schedule.
  Access image, cells;
  Index stages = 2, fragments = 1;
  Index shared_bytes = 0;
  Index blocks_by_registers = 1, resident = 1;  // On one multiprocessor.
  Index siblings = 1;                           // Blocks that go through the same units, for other channels or slots.
  Index tiles = 1;                              // Units for each segment of the march.

  Index threads() const { return 32 * tiling.warps; }
};

// The cells that the warps of a block have room for.
Index capacity(const Geometry& geometry, const Tiling& tiling);

// The two halves of block_for, for a search that tries several `hold` and `parts` on one tile. The first reads neither.
bool plan_windows(Block& block, const Geometry& geometry, const core::Gpu& gpu);
bool plan_registers(Block& block, const Geometry& geometry, const core::Gpu& gpu);

// Nothing if it overflows registers, shared memory or 32-bit offsets.
std::optional<Block> block_for(const Geometry& geometry, const core::Gpu& gpu, const Tiling& tiling);

}  // namespace haloconv::cuda::grouped
