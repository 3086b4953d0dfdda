#pragma once

#include "loaders/joining.cuh"

namespace haloconv::kernels::loaders {

// Two patches, which a loader makes into their sum or their difference.
struct Pair : Corner {
  Corner second;
  float sign;  // Of the second.
};

template <class T>
HALOCONV_DEVICE u32 signed_sum(u32 first, u32 second, float sign) {
  if constexpr (sizeof(T) == 2) {
    return ptx::fma_pairs(second, ptx::narrow_pair(sign, sign, T{}), first, T{});
  } else {
    return ptx::bits_of(ptx::fma(ptx::float_of(second), sign, ptx::float_of(first)));
  }
}

// TMA brings the first to the stage, and the second to a spare buffer of the team's own.
template <class T, class Fed, int Threads>
struct PairingInPlace {
  static constexpr int kArrivals = Threads, kLandings = 2 * Joining<T, Fed, Threads>::kArrivals;

  template <class Ring>
  HALOCONV_DEVICE static void load(const Sources& from, const Pair& pair, u32 spare, const Ring& ring, int team,
                                   int thread) {
    const auto landing = ring.landing();
    Joining<T, Fed, Threads>::load(from, pair, ring.data(), landing, thread);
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
      for (int word = 0; word < 4; ++word)
        first[i].at[word] = operand_bits<T>(signed_sum<T>(first[i].at[word], second[i].at[word], sign));
      ptx::store_shared(to + i * kStep, first[i]);
    }
  }
};

// The gather loader reads both, and adds them on their way through its registers.
template <class T, class Fed, int Threads>
struct PairingInRegisters {
  static constexpr int kArrivals = Threads, kLandings = 0;

  template <class Ring>
  HALOCONV_DEVICE static void load(const Sources& from, const Pair& pair, u32 /*spare*/, const Ring& ring, int /*team*/,
                                   int thread) {
    ThroughRegisters<Tasks, Fed::feed().access.batch, Threads>::load(from.first, pair, ring.data(), ring, thread);
  }

 private:
  struct Tasks {
    using One = GatherTasks<T, Fed>;
    static constexpr int kCount = One::kCount;

    struct Held {
      typename One::Held first, second;
      float sign;
    };

    HALOCONV_DEVICE static void fetch(Held& held, const char* sample, const Image& image, const Pair& pair,
                                      int number) {
      One::fetch(held.first, sample, image, pair, number);
      One::fetch(held.second, sample, image, pair.second, number);
      held.sign = pair.sign;
    }

    HALOCONV_DEVICE static void store(Held& held, u32 to, int number) {
#pragma unroll
      for (int i = 0; i < One::kLoads * One::kLoadWords; ++i) {
        u32& word = held.first.loads[i / One::kLoadWords].at[i % One::kLoadWords];
        word = signed_sum<T>(word, held.second.loads[i / One::kLoadWords].at[i % One::kLoadWords], held.sign);
      }
      One::store(held.first, to, number);
    }
  };
};

template <class T, class Fed, int Threads>
using Pairing =
    If<Fed::feed().access.loader == kTmaLoader, PairingInPlace<T, Fed, Threads>, PairingInRegisters<T, Fed, Threads>>;

}  // namespace haloconv::kernels::loaders
