#pragma once

#include "loaders/joining.cuh"

namespace haloconv::kernels::loaders {

// Makes a patch the sum or the difference of two. TMA brings the first to the stage, and the second to a
// spare buffer of the team's own.
template <class T, class Fed, int Threads>
struct Pairing {
  static constexpr int kArrivals = Threads, kLandings = 2 * Joining<T, Fed, Threads>::kArrivals;

  struct Pair {
    Corner first, second;
    float sign;  // Of the second.
  };

  template <class Ring>
  HALOCONV_DEVICE static void load(const Sources& from, const Pair& pair, u32 spare, const Ring& ring, int team,
                                   int thread) {
    const auto landing = ring.landing();
    Joining<T, Fed, Threads>::load(from, pair.first, ring.data(), landing, thread);
    Joining<T, Fed, Threads>::load(from, pair.second, spare, landing, thread);
    landing.wait_for_data();
    add(ring.data(), spare, pair.sign, thread);
    ptx::fence_async_proxy();
    // The next load overwrites the spare buffer, so the whole team must be done with it.
    ptx::sync_named(1 + team, Threads);
    ptx::arrive(ring.full());
  }

 private:
  static constexpr int kBytes = Fed::feed().patch.bytes(), kStep = 16 * Threads, kBatch = 2;

  // Both patches have one layout, so swizzling does not matter.
  HALOCONV_DEVICE static void add(u32 to, u32 from, float sign, int thread) {
    constexpr int kWholeBytes = kBytes / (kBatch * kStep) * (kBatch * kStep);
    int offset = 16 * ptx::here(thread);
#pragma unroll 1
    for (; offset < kWholeBytes; offset += kBatch * kStep) add_batch<kBatch>(to + offset, from + offset, sign);
#pragma unroll 1
    for (; offset < kBytes; offset += kStep) add_batch<1>(to + offset, from + offset, sign);
  }

  template <int Count>
  HALOCONV_DEVICE static void add_batch(u32 to, u32 from, float sign) {
    Words4 first[Count], second[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      first[i] = ptx::load_shared<Words4>(to + i * kStep);
      second[i] = ptx::load_shared<Words4>(from + i * kStep);
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) {
#pragma unroll
      for (int word = 0; word < 4; ++word) first[i].at[word] = sum(first[i].at[word], second[i].at[word], sign);
      ptx::store_shared(to + i * kStep, first[i]);
    }
  }

  HALOCONV_DEVICE static u32 sum(u32 first, u32 second, float sign) {
    if constexpr (sizeof(T) == 2) {
      return ptx::fma_pairs(second, ptx::narrow_pair(sign, sign, T{}), first, T{});
    } else {
      return ptx::round_to_tf32(ptx::fma(ptx::float_of(second), sign, ptx::float_of(first)));
    }
  }
};

}  // namespace haloconv::kernels::loaders
