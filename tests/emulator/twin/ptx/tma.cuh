#pragma once

#include "ptx/barrier.cuh"

namespace haloconv::kernels::ptx {

using emulator::commit_stores;
using emulator::fence_async_proxy;
using emulator::load_bytes;

inline void arrive(u32 barrier, int count) {
  for (int i = 0; i < count; ++i) emulator::arrive(barrier, 0);
}
inline void arrive_expecting(u32 barrier, int bytes) { emulator::arrive(barrier, bytes); }

inline void prefetch_map(const TensorMap&) {}

inline void load_box(u32 to, const TensorMap& map, int c0, int c1, int c2, int c3, int c4, u32 barrier) {
  const int coordinates[] = {c0, c1, c2, c3, c4};
  emulator::load_box(to, map, coordinates, barrier);
}

inline void load_pixels(u32 to, const TensorMap& map, int axes, int channel, const int (&corner)[3], int sample,
                        const int (&offsets)[3], u32 barrier) {
  int coordinates[] = {channel, corner[0], corner[1], corner[2], 0};
  coordinates[axes + 1] = sample;
  emulator::load_pixels(to, map, axes, coordinates, offsets, barrier);
}

inline void store_box(const TensorMap& map, int c0, int c1, int c2, int c3, int c4, u32 from) {
  const int coordinates[] = {c0, c1, c2, c3, c4};
  emulator::store_box(map, coordinates, from);
}

template <int Pending>
void wait_for_stores() {
  static_assert(Pending >= 0);
  emulator::wait_for_stores(Pending);
}

}  // namespace haloconv::kernels::ptx
