#pragma once

#include "common/entry.cuh"
#include "loaders/patch.h"
#include "ptx/tma.cuh"

namespace haloconv::kernels::loaders {

// For aligned channels-last tensors: TMA writes the patch, and pads it with zeros.
template <class T, class Fed, int Threads>
struct Tma {
  static constexpr int kArrivals = 1;

  template <class Ring>
  HALOCONV_DEVICE static void load(const Source& source, const Corner& at, u32 to, const Ring& ring, int thread) {
    constexpr Patch patch = Fed::feed().patch;
    constexpr int kBoxBytes = patch.row_bytes / patch.boxes;
    constexpr int kBoxSpan = kBoxBytes / patch.pixel_bytes * patch.parts;
    if (thread != 0) return;
    ring.wait_for_room();
    ptx::arrive_expecting(ring.full(), patch.chunks * patch.parts * patch.planes * patch.rows * patch.row_bytes);
#pragma unroll
    for (int chunk = 0; chunk < patch.chunks; ++chunk) {
#pragma unroll
      for (int i = 0; i < patch.boxes * patch.parts; ++i) {
        const int column = i / patch.parts * kBoxSpan + i % patch.parts;
        ptx::load_box(to + patch.offset(chunk, 0, 0, column), source.map,
                      at.channel + chunk * patch.pixel_bytes / int(sizeof(T)), at.column + column * patch.column_step,
                      at.row, at.plane, at.sample, ring.full());
      }
    }
  }
};

}  // namespace haloconv::kernels::loaders
