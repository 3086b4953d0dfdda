#pragma once

#include "common/entry.cuh"
#include "loaders/patch.h"
#include "ptx/tma.cuh"

namespace haloconv::kernels::loaders {

// For an aligned channels-first tensor whose patch is never shifted along a row: TMA brings it as it
// lies, with its pixels adjacent. Such a patch is read at Patch::planar_offset.
template <class T, class Fed, int Threads>
struct Planar {
  static constexpr int kArrivals = 1;

  template <class Ring>
  HALOCONV_DEVICE static void load(const Source& source, const Corner& at, u32 to, const Ring& ring, int thread) {
    constexpr Patch patch = Fed::feed().patch;
    if (thread != 0) return;
    ring.wait_for_room();
    ptx::arrive_expecting(ring.full(), patch.chunks * patch.rows * patch.row_bytes);
#pragma unroll
    for (int i = 0; i < patch.chunks * patch.boxes; ++i) {
      const int chunk = i / patch.boxes, column = i % patch.boxes * patch.span / patch.boxes;
      ptx::load_box(to + patch.planar_offset(chunk, 0, column), source.map, at.column + column,
                    at.channel + chunk * patch.pixel_bytes / int(sizeof(T)), at.row, at.plane, at.sample, ring.full());
    }
  }
};

}  // namespace haloconv::kernels::loaders
