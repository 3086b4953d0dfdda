#pragma once

#include "gemm_wgmma/operands.cuh"
#include "implicit/product.cuh"

namespace haloconv::kernels::gemm_wgmma {

// A thread has two rows of each of its consumer's blocks. This is the number of the i-th in its tile.
template <class Spec>
HALOCONV_DEVICE int row_in_tile(u32 thread, int i) {
  constexpr int kRun = Spec::shape().row_run();
  return thread / 32 * 16 * Spec::shape().blocks + i / kRun * 8 * kRun + thread % 32 / 4 * kRun + i % kRun;
}

// One thread's fragments of the image for a stage, on their way from global memory.
template <class Spec>
class Gather {
  using T = typename Spec::T;
  static constexpr int kSteps = Spec::shape().steps, kBlocks = Spec::shape().blocks;
  static constexpr int kLoadRows = Spec::shape().vectors.load_rows, kLoadTerms = Spec::shape().vectors.load_terms;
  static constexpr int kLoadBytes = kLoadRows * kLoadTerms * sizeof(T), kWordTerms = 4 / sizeof(T);
  // This thread's loads are so many rows by so many terms.
  static constexpr int kRows = 2 * kBlocks / kLoadRows, kTerms = Spec::shape().stage_terms() / 4 / kLoadTerms;

 public:
  struct Fragments {
    Words4 at[kParts<T>][kSteps][kBlocks];
  };

  // By a warp: writes the shares of a stage's terms, of which `count` exist. A lane of the consumers reads two at once.
  HALOCONV_DEVICE static void list_terms(const implicit::Product& p, int first, int count, u32 table) {
    constexpr u32 kRun = Spec::shape().term_run() / kLoadTerms;
#pragma unroll 1
    for (u32 load = ptx::thread_index() % 32; load < 4 * kTerms; load += 32) {
      const int term = load * kLoadTerms;
      const auto share = implicit::share_of<u32, 0>(p.terms, first + term);
      const u32 lane = load / kRun % 4, i = load / kRun / 4 * kRun + load % kRun;
      ptx::store_shared(table + (i / 2 * 8 + lane * 2 + i % 2) * Shape::kShareBytes,
                        Words2{share.offset, term < count ? share.fields : implicit::kPastLastTerm});
    }
  }

  HALOCONV_DEVICE void aim(const void* image, const implicit::Product& p, const implicit::Tile& tile) {
    const int thread = ptx::here(ptx::thread_index());
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = tile.row * Spec::shape().rows() + row_in_tile<Spec>(thread, i * kLoadRows);
      const auto share = implicit::share_of<i64, 0>(p.rows, row < p.rows.count ? row : 0);
      rows_[i] = static_cast<const T*>(image) + (p.image.origin + tile.group * p.image.group_stride + share.offset);
      fields_[i] = share.fields;
    }
  }

  HALOCONV_DEVICE void start(u32 table, u32 guards) {
    const u32 mine = table + u32(ptx::thread_index()) % 4 * 2 * Shape::kShareBytes;
#pragma unroll
    for (int pair = 0; pair < kTerms; pair += 2) {
      const Words4 two = ptx::load_shared<Words4>(mine + 4 * pair * Shape::kShareBytes);
#pragma unroll
      for (int i = 0; i < 2 * kRows; ++i) {
        const int term = i / kRows, row = i % kRows;
        const bool inside = ((fields_[row] + two.at[2 * term + 1]) & guards) == 0;
        loaded_[row][pair + term] = ptx::load_input_if<kLoadBytes>(inside, rows_[row] + two.at[2 * term]);
      }
    }
  }

  // Frees the registers of the loads for those of the next stage.
  HALOCONV_DEVICE Fragments finish() const {
    Fragments fragments;
#pragma unroll
    for (int i = 0; i < kSteps * kBlocks * 4; ++i) {
      const int step = i / 4 / kBlocks, block = i / 4 % kBlocks, word = i % 4;
      const auto words = operand_words<T>(word_at(2 * block + word % 2, (2 * step + word / 2) * kWordTerms));
#pragma unroll
      for (int part = 0; part < kParts<T>; ++part) fragments.at[part][step][block].at[word] = ptx::here(words.at[part]);
    }
    return fragments;
  }

 private:
  // Of this thread's rows and terms.
  HALOCONV_DEVICE u32 word_at(int row, int term) const {
    const int element = row % kLoadRows + term % kLoadTerms;
    const u32 word = loaded_[row / kLoadRows][term / kLoadTerms].at[element / kWordTerms];
    if constexpr (kLoadTerms >= kWordTerms) {
      return word;
    } else {
      return ptx::permute_bytes(word, loaded_[row / kLoadRows][term + 1].at[element / 2],
                                element % 2 ? 0x7632 : 0x5410);
    }
  }

  const T* rows_[kRows];
  u32 fields_[kRows];
  Vector<u32, ceil_div(kLoadBytes, 4)> loaded_[kRows][kTerms];
};

}  // namespace haloconv::kernels::gemm_wgmma
