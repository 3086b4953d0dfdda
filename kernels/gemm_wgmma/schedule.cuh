#pragma once

#include "gemm_wgmma/params.h"
#include "implicit/product.cuh"
#include "pipeline/scheduler.cuh"

namespace haloconv::kernels::gemm_wgmma {

// Calls visit(item) for each of this block's tiles. It has at least one, and each has at least one stage.
template <class Visit>
HALOCONV_DEVICE void for_each_tile(const Params& p, Visit visit) {
  for_each_item(p.items, p.items, visit);
}

// Calls visit(stage), counted within this launch.
template <class Visit>
HALOCONV_DEVICE void for_each_stage(const Params& p, const implicit::Tile& tile, Visit visit) {
#pragma unroll 1
  for (int stage = tile.split; stage < p.stages; stage += p.splits) visit(stage);
}

// Where a stage starts.
template <class Spec>
struct StageStart {
  int plane, term;

  HALOCONV_DEVICE StageStart(const Params& p, int stage) : plane(p.first_stage + stage) {
    term = take_digit(plane, p.planes.stages) * Spec::shape().stage_terms();
  }
};

}  // namespace haloconv::kernels::gemm_wgmma
