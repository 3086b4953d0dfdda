#pragma once

#include "gemm/params.h"
#include "implicit/product.cuh"

namespace haloconv::kernels::gemm {

// What a term contributes to the image and to the other matrix.
template <class Offset>
struct alignas(16) TermShares {
  Offset offsets[2];
  u32 fields;
};

template <class Offset>
HALOCONV_DEVICE void store_term(u32 address, const implicit::Numbers& terms, int number, bool exists) {
  const auto image = implicit::share_of<Offset, 0>(terms, number);
  ptx::store_shared(address, Vector<Offset, 2>{{image.offset, implicit::share_of<Offset, 1>(terms, number).offset}});
  ptx::store_shared(address + 2 * sizeof(Offset), exists ? image.fields : implicit::kPastLastTerm);
}

// A lane reads four adjacent positions of a tile at once. They stand for indices `Lanes` apart, so that adjacent lanes
// write adjacent outputs.
template <int Lanes>
HALOCONV_DEVICE int index_at(int position) {
  return (position & -(4 * Lanes)) + (position >> 2 & (Lanes - 1)) + (position & 3) * Lanes;
}

// Fills a stage of shared memory, [term][position], with `Width` rows (`Side` 0) or columns (1). A thread keeps a few
// positions, and loads one term of each for every kTermsAtOnce.
template <class Spec, int Threads, int Side, int Width, int Lanes>
class Gather {
 public:
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Offset = If<Spec::kWideOffsets != 0, u64, u32>;
  static constexpr int kPitch = (Width + 4) * sizeof(Sum);  // Spreads adjacent terms over the banks.
  static constexpr int kStageBytes = Spec::kDepth * kPitch;

  HALOCONV_DEVICE Gather(const void* tensor, const implicit::Matrix& matrix, const implicit::Numbers& numbers,
                         int group, int first)
      : tensor_(static_cast<const T*>(tensor)) {
    const int thread = ptx::thread_index();
    const int term = matrix.terms_adjacent ? thread % kTermsAtOnce : thread / kAcross;
    position_ = matrix.terms_adjacent ? thread / kTermsAtOnce : thread % kAcross;
    share_offset_ = term * sizeof(TermShares<Offset>);
    stage_offset_ = term * kPitch + position_ * sizeof(Sum);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int index = lesser(first + index_at<Lanes>(position_ + slot * kAcross), numbers.count - 1);
      const auto share = implicit::share_of<Offset, 0>(numbers, index);
      offsets_[slot] = share.offset + Offset(matrix.origin + group * matrix.group_stride);
      fields_[slot] = Side == 0 ? share.fields : 0;
    }
  }

  // `shares` is the address of those of the stage's terms.
  HALOCONV_DEVICE void start(u32 shares, u32 stage, u32 guards) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const u32 share = shares + share_offset_ + pass * kTermsAtOnce * sizeof(TermShares<Offset>);
      const auto offset = ptx::load_shared<Offset>(share + Side * sizeof(Offset));
      const auto fields = ptx::load_shared<u32>(share + 2 * sizeof(Offset));
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (!has(slot)) break;
        const bool inside = ((fields + fields_[slot]) & (Side == 0 ? guards : implicit::kPastLastTerm)) == 0;
        const T* from = tensor_ + Offset(offset + offsets_[slot]);
        if constexpr (Spec::kCopiesAsync) {
          ptx::copy_async<sizeof(T)>(address(stage, pass, slot), from, inside);
        } else {
          held_[pass][slot] = inside ? ptx::load_input<T>(from) : T{};
        }
      }
    }
  }

  HALOCONV_DEVICE void finish(u32 stage) const {
    if constexpr (!Spec::kCopiesAsync) {
#pragma unroll
      for (int i = 0; i < kPasses * kSlots; ++i) {
        const int pass = i / kSlots, slot = i % kSlots;
        if (has(slot)) ptx::store_shared(address(stage, pass, slot), ptx::widen(held_[pass][slot]));
      }
    }
  }

 private:
  static constexpr int kAcross = Threads / kTermsAtOnce, kSlots = ceil_div(Width, kAcross);
  static constexpr int kPasses = Spec::kDepth / kTermsAtOnce;

  HALOCONV_DEVICE bool has(int slot) const {
    return (slot + 1) * kAcross <= Width || position_ + slot * kAcross < Width;
  }
  HALOCONV_DEVICE u32 address(u32 stage, int pass, int slot) const {
    return stage + stage_offset_ + pass * kTermsAtOnce * kPitch + slot * kAcross * sizeof(Sum);
  }

  const T* tensor_;
  int position_, share_offset_, stage_offset_;
  Offset offsets_[kSlots];
  u32 fields_[kSlots];
  T held_[kPasses][kSlots];
};

}  // namespace haloconv::kernels::gemm
