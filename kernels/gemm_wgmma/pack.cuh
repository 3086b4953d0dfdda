#pragma once

#include "gemm_wgmma/operands.cuh"
#include "implicit/product.cuh"

namespace haloconv::kernels::gemm_wgmma {

// Makes the panels, padded with zeros. A thread keeps to one piece of 16 bytes, for every eighth column; a warp reads
// whole sectors whether terms or columns are adjacent. Spec: T.
template <class Spec>
struct Pack {
  using T = typename Spec::T;
  using Params = PackParams;
  static constexpr int kThreads = Params::kThreads, kMinBlocks = 3;
  static constexpr int kWordTerms = 4 / sizeof(T), kTerms = 4 * kWordTerms, kColumns = Params::kBlockColumns / 8,
                       kBatch = 32 / kTerms;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    ptx::release_next_grid();
    int group = ptx::block_index();
    const int first_column = take_digit(group, p.column_blocks) * Params::kBlockColumns + ptx::thread_index() % 8;
    const int piece = take_digit(group, p.piece_blocks) * Params::kBlockPieces + ptx::thread_index() / 8;
    if (piece >= p.pieces) return;

    u32 offsets[kTerms];
    bool exists[kTerms];
#pragma unroll
    for (int i = 0; i < kTerms; ++i) {
      const int term = held_by(i / kWordTerms, (p.first_piece + piece) * kWordTerms + i % kWordTerms, p.term_run_bits);
      exists[i] = term < p.terms.count;
      offsets[i] =
          implicit::share_of<u32, 1>(p.terms, term).offset + u32(p.matrix.origin + group * p.matrix.group_stride);
    }
#pragma unroll 1
    for (int first = 0; first < kColumns; first += kBatch) {
      u32 loaded[kBatch][kTerms];
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        const int column =
            held_by(first_column % 8 / 2, (first_column / 8 + first + j) * 2 + first_column % 2, p.column_run_bits);
        const u32 offset = implicit::share_of<u32, 0>(p.columns, column).offset;
#pragma unroll
        for (int i = 0; i < kTerms; ++i) {
          const T* from = static_cast<const T*>(p.swapped ? operands.image : operands.other) + u32(offset + offsets[i]);
          loaded[j][i] = ptx::load_input_if<sizeof(T)>(exists[i] & (column < p.columns.count), from).at[0];
        }
      }
#pragma unroll
      for (int j = 0; j < kBatch; ++j) store(operands, p, group, piece, first_column + 8 * (first + j), loaded[j]);
    }
    if (p.follows_sibling && ptx::block_index() == 0) ptx::wait_for_previous_grid();
  }

 private:
  // The i-th term or column of one of the four lanes that share a row.
  HALOCONV_DEVICE static int held_by(int lane, int i, int run_bits) {
    return (((i >> run_bits) * 4 + lane) << run_bits) + (i & ((1 << run_bits) - 1));
  }

  HALOCONV_DEVICE static void store(const Operands& operands, const Params& p, int group, int piece, int tile,
                                    const u32 (&loaded)[kTerms]) {
    const int column = take_digit(tile, p.tile_columns);
    Words4* to = reinterpret_cast<Words4*>(panels_of<char*>(operands, p.panels, group * p.column_tiles + tile));
#pragma unroll
    for (int part = 0; part < kParts<T>; ++part) {
      Words4 words;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        u32 word = loaded[kWordTerms * i];
        if constexpr (kWordTerms == 2) word = ptx::permute_bytes(word, loaded[2 * i + 1], 0x5410);
        words.at[i] = operand_words<T>(word).at[part];
      }
      ptx::store_global_if(tile < p.column_tiles, to + (piece * kParts<T> + part) * p.tile_columns.value + column,
                           words);
    }
  }
};

}  // namespace haloconv::kernels::gemm_wgmma
