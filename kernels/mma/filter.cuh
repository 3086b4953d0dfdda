#pragma once

#include "mma/ring.cuh"

namespace haloconv::kernels::mma {

// A step multiplies 32 bytes of input channels by one tap. A line of a run table gives the offset of a run of steps in
// the patch, and in the packed filter, which is [group][slice][32 bytes of inputs][tap][piece][output channel].
constexpr int kRunLineBytes = 8;

// Brings the weights of one stage, which has room. The warps take the runs in turn, each in `Parts` of 512 bytes.
template <int Parts, bool UsesTma>
HALOCONV_DEVICE void load_filter(const char* filter, u32 table, int runs, u32 to, Ring& ring, int producer) {
  constexpr int kPartBytes = 32 * kPieceBytes, kRunBytes = Parts * kPartBytes;
  const int warp = producer / 32, lane = producer % 32;
  const auto source = [&](int run) { return filter + ptx::load_shared<u32>(table + kRunLineBytes * run + 4); };
  if constexpr (UsesTma) {
#pragma unroll 1
    for (int run = warp; lane == 0 && run < runs; run += kProducerWarps) {
      ptx::load_bytes(to + run * kRunBytes, source(run), kRunBytes, ring.full());
      ring.expect(kRunBytes);
    }
  } else if constexpr (HALOCONV_ARCH >= 80) {
#pragma unroll 1
    for (int run = warp; run < runs; run += kProducerWarps) {
      const char* const from = pinned(source(run) + lane * kPieceBytes);
      const u32 mine = ptx::here(to + run * kRunBytes + lane * kPieceBytes);
#pragma unroll
      for (int i = 0; i < kRunBytes; i += kPartBytes) ptx::copy_async<kPieceBytes>(mine + i, from + i, true);
    }
  } else {
    constexpr int kBatch = 8;
    const u32 parts = runs * Parts;
#pragma unroll 1
    for (u32 first = warp; first < parts; first += kBatch * kProducerWarps) {
      Words4 pieces[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const u32 part = lesser(first + i * kProducerWarps, parts - 1);
        pieces[i] = ptx::load_global<Words4>(source(part / Parts) + part % Parts * kPartBytes + lane * kPieceBytes);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const u32 part = first + i * kProducerWarps;
        if (part < parts) ptx::store_shared(to + part * kPartBytes + lane * kPieceBytes, pieces[i]);
      }
    }
  }
}

}  // namespace haloconv::kernels::mma
