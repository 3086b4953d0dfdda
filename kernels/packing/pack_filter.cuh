#pragma once

#include "common/divisor.cuh"
#include "epilogues/store.h"
#include "loaders/through_registers.cuh"
#include "packing/pack_filter.h"
#include "winograd/f23.cuh"

namespace haloconv::kernels::packing {

// Arranges a filter as the tensor cores read it, padded with zeros:
//   [group][slice][outer taps][chunk][inner taps][piece][folded tap][column]
// Spec: T; kStem; kPaired, for Winograd's terms.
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
      int rest = divide(number >> p.in_twos, p.weights[i]);
      digits[i] = take_digit(rest, p.radices[i]);
      if (i <= Params::kColumn && i == p.adjacent_digit) digits[i] = digits[i] << p.in_twos | (number & p.in_twos);
      from += digits[i] * p.from_strides[i];
      to += digits[i] * p.to_strides[i];
    }
    int chunk = digits[Params::kPiece];
    take_digit(chunk, p.pieces_per_chunk);
    to += chunk * (p.chunk_stride - p.pieces_per_chunk.value * p.to_strides[Params::kPiece]);

    const int output = digits[Params::kSlice] * p.slice + channel_of_column(digits[Params::kColumn], p.channel_vector);
    const T* weights = static_cast<const T*>(operands.other) + from + output * p.output_stride;
    const auto read_tap = [&](int tap) {
      return output < p.outputs ? read(weights + tap * p.paired_stride, digits[Params::kPiece] * kChannels, p)
                                : Words4{};
    };
    Words4* packed = static_cast<Words4*>(operands.packed_filter) + to;
    if constexpr (Spec::kPaired) {
      const Words4 taps[3] = {read_tap(0), read_tap(1), read_tap(2)};
#pragma unroll
      for (int term = 0; term < kWinogradTerms; ++term) write(packed + term * p.term_stride, piece_of_term(term, taps));
    } else {
      write(packed, read_tap(0));
    }
  }

 private:
  HALOCONV_DEVICE static void write(Words4* to, Words4 piece) {
#pragma unroll
    for (u32& word : piece.at) word = loaders::operand_bits<T>(word);
    ptx::store_global(to, piece);
  }

  HALOCONV_DEVICE static Words4 piece_of_term(int term, const Words4 (&taps)[3]) {
    using Piece = Vector<T, kChannels>;
    Piece piece;
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      const auto tap = [&](int number) { return ptx::widen(ptx::bit_cast<Piece>(taps[number]).at[i]); };
      piece.at[i] = ptx::narrow(winograd::weight_of(term, tap(0), tap(1), tap(2)), T{});
    }
    return ptx::bit_cast<Words4>(piece);
  }

  HALOCONV_DEVICE static Words4 read(const T* weights, int first, const Params& p) {
    Words4 piece{};
    if (p.whole) {
      if (first < p.inputs) piece = ptx::load_input<Words4>(weights + first);
    } else {
#pragma unroll
      for (int i = 0; i < kChannels; ++i) {
        int tap = first + i;
        if (tap >= p.inputs) continue;
        const i64 offset = Spec::kStem ? take_digit(tap, p.stem_channels) * p.input_stride : tap * p.input_stride;
        const u32 bits = ptx::load_input<If<sizeof(T) == 1, u8, If<sizeof(T) == 2, u16, u32>>>(
            weights + offset + Spec::kStem * tap * p.stem_tap_stride);
        piece.at[i * sizeof(T) / 4] |= bits << i * sizeof(T) % 4 * 8;
      }
    }
    return piece;
  }
};

}  // namespace haloconv::kernels::packing
