#pragma once

#include "common/entry.cuh"

namespace haloconv::kernels {

// The persistent tile scheduler: a block takes every item that is its own modulo the width of the grid. Each row of
// the grid is a round, whose blocks share `round_items`. All of a block's warp roles walk the same order.
template <class Visit>
HALOCONV_DEVICE void for_each_item(int items, int round_items, Visit visit) {
  const int first = ptx::block_index(1) * round_items, end = lesser(first + round_items, items);
#pragma unroll 1
  for (int item = first + ptx::block_index(); item < end; item += ptx::block_count()) visit(item);
}

}  // namespace haloconv::kernels
