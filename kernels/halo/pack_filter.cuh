#pragma once

#include "common/divisor.cuh"
#include "epilogues/store.h"
#include "halo/pack_filter.h"
#include "loaders/through_registers.cuh"

namespace haloconv::kernels::halo {

// Arranges a filter as halo/convolve.cuh reads it, padded with zeros:
//   [group][slice][outer taps][chunk][inner taps][piece][folded tap][column]
// Spec: T; kWhole, if every piece is 16 aligned bytes of the filter; kStem.
template <class Spec>
struct PackFilter {
  using T = typename Spec::T;
  using Params = PackFilterParams;
  static constexpr int kThreads = Params::kThreads, kMinBlocks = 4;
  static constexpr int kChannels = 16 / sizeof(T);

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    ptx::release_next_grid();
    const int number = ptx::block_index() * kThreads + ptx::thread_index();
    if (number >= p.count) return;
    int digits[Params::kDigits];
    i64 from = p.from_first, to = 0;
#pragma unroll
    for (int i = 0; i < Params::kDigits; ++i) {
      int rest = divide(number, p.weights[i]);
      digits[i] = take_digit(rest, p.radices[i]);
      from += digits[i] * p.from_strides[i];
      to += digits[i] * p.to_strides[i];
    }
    int chunk = digits[Params::kPiece];
    take_digit(chunk, p.pieces_per_chunk);
    to += chunk * (p.chunk_stride - p.pieces_per_chunk.value * p.to_strides[Params::kPiece]);

    const int output = digits[Params::kSlice] * p.slice + channel_of_column(digits[Params::kColumn], p.channel_vector);
    const T* weights = static_cast<const T*>(operands.other) + from + output * p.output_stride;
    const Words4 piece = output < p.outputs ? read(weights, digits[Params::kPiece] * kChannels, p) : Words4{};
    ptx::store_global(static_cast<Words4*>(operands.packed_filter) + to, piece);
  }

 private:
  HALOCONV_DEVICE static Words4 read(const T* weights, int first, const Params& p) {
    Words4 piece{};
    if constexpr (Spec::kWhole) {
      if (first < p.inputs) piece = ptx::load_input<Words4>(weights + first);
    } else {
#pragma unroll
      for (int i = 0; i < kChannels; ++i) {
        int tap = first + i;
        if (tap >= p.inputs) continue;
        const i64 offset = Spec::kStem ? take_digit(tap, p.stem_channels) * p.input_stride : tap * p.input_stride;
        const u32 bits =
            ptx::load_input<If<sizeof(T) == 2, u16, u32>>(weights + offset + Spec::kStem * tap * p.stem_tap_stride);
        piece.at[i * sizeof(T) / 4] |= bits << i * sizeof(T) % 4 * 8;
      }
    }
#pragma unroll
    for (u32& word : piece.at) word = loaders::operand_bits<T>(word);
    return piece;
  }
};

}  // namespace haloconv::kernels::halo
