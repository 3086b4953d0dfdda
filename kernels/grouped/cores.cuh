#pragma once

#include "grouped/tile.cuh"
#include "ptx/mma.cuh"

// The arithmetic of one warp, for one chunk of output channels and one strip of kCells cells.
// A slot is one offset into the image's tile; a fragment holds kSlots of them for a strip.
namespace haloconv::kernels::grouped {

// Treats the filter as block-diagonal matrices of 8x8 channels. Even at one channel a group, that is about twice the
// rate of the ordinary cores, and it needs no conversions.
template <class T, class Fold>
struct TensorCores {
  static constexpr int kCells = 16, kSlots = 2, kLaneChannels = 2, kRoundChannels = Fold::kChannels, kTapBytes = 128;
  static constexpr bool kMultipliesByZeros = true;
  using Fragment = Words4;

  // The first chunk of the image that an output chunk depends on.
  HALOCONV_DEVICE static int first_chunk(const Params& p, int chunk) {
    return lesser(int(u32(divide(chunk * Fold::kChannels, p.fan_out) * p.fan_in.value) / Fold::kChannels),
                  p.image.chunks - p.rounds);
  }
  HALOCONV_DEVICE static int round_offset(const Params& p, const Role& role, int round) {
    return (first_chunk(p, role.chunk) + round) * p.image.chunk_bytes;
  }
  HALOCONV_DEVICE static int channel_of(int lane, int sum) { return lane % 4 * 2 + sum % 2; }

  struct Multiplying {
    static constexpr int kSums = 4;
    using Factor = Words2;
    HALOCONV_DEVICE static void multiply(float (&sums)[kSums], const Fragment& fragment, const Factor& factor) {
      ptx::mma(sums, fragment, factor.at[0], factor.at[1], T{});
    }
  };

  // Convolving: the factor is the weights of a fragment's slots, and the sums are cells by channels.
  struct Convolving : Multiplying {
    HALOCONV_DEVICE static int loaded_cell(int lane) { return lane % 16; }
    HALOCONV_DEVICE static int loaded_slot(int lane) { return lane / 16; }
    HALOCONV_DEVICE static Fragment load(u32 address) { return ptx::load_matrices<false>(address); }
    HALOCONV_DEVICE static int cell_of(int lane, int sum) { return lane / 4 + sum / 2 * 8; }

    // `out` counts within the block, and `in` within the group.
    HALOCONV_DEVICE static int weight_offset(const Params& p, int taps, int out, int out_pixel, int in, int in_pixel) {
      const u32 row = Fold::value(out, out_pixel);
      const u32 column = Fold::value(divide(out, p.fan_out) * p.fan_in.value + in, in_pixel);
      const int round = column / 8 - first_chunk(p, row / 8);
      return (row / 8 * p.rounds + round) * taps * kTapBytes + row % 8 * 16 + column % 8 * 2;
    }
    HALOCONV_DEVICE static void store_weight(u32 to, T weight) { ptx::store_shared(to, weight); }
    HALOCONV_DEVICE static void load_weight(Words2& factor, int slot, u32 tap, int lane) {
      factor.at[slot] = ptx::load_shared<u32>(tap + lane * 4);
    }
    HALOCONV_DEVICE static void stage(u32 address, const float (&sums)[4], int first) {
      ptx::store_shared(address, ptx::narrow_pair(sums[first], sums[first + 1], T{}));
    }
  };

  // Correlating: the factor is a strip of the gradient, and the sums are slots and input channels by channels.
  struct Correlating : Multiplying {
    HALOCONV_DEVICE static int loaded_cell(int lane) { return lane % 8 + lane / 16 * 8; }
    HALOCONV_DEVICE static int loaded_slot(int lane) { return lane / 8 % 2; }
    HALOCONV_DEVICE static Fragment load(u32 address) { return ptx::load_matrices<true>(address); }

    template <int Strips>
    HALOCONV_DEVICE static void load_gradient(Words2 (&factors)[Strips], u32 first_strip, int pixel_bytes, int lane) {
#pragma unroll
      for (int strip = 0; strip < Strips; strip += 2) {
        const bool both = strip + 1 < Strips;
        const Words4 m = load(first_strip + (strip * kCells + (both ? lane : lane % 16)) * pixel_bytes);
        factors[strip] = {{m.at[0], m.at[1]}};
        if (both) factors[strip + 1] = {{m.at[2], m.at[3]}};
      }
    }
    HALOCONV_DEVICE static int slot_of(int sum) { return sum / 2; }
    HALOCONV_DEVICE static int input_of(int) { return 0; }
    // This lane's input channel in round 0, within the group of `out`. Products of different groups are out of range.
    HALOCONV_DEVICE static int first_input(const Params& p, const Role& role, int out) {
      return first_chunk(p, role.chunk) * Fold::kChannels + Fold::channel(role.lane / 4) -
             divide(out, p.fan_out) * p.fan_in.value;
    }
    HALOCONV_DEVICE static float total(float sum) { return sum; }
    HALOCONV_DEVICE static bool holds_total(int) { return true; }
  };
};

// A lane has one output channel of one cell, and goes through the channels of its group, `Inputs` at a time.
template <class T, int Inputs>
struct OrdinaryCores {
  using Sum = Accumulator<T>;
  static constexpr int kChannels = kChunk<T>, kCells = 32 / kChannels, kSlots = 1, kLaneChannels = 1;
  static constexpr int kRoundChannels = Inputs, kTapBytes = kChannels * Inputs * sizeof(Sum);
  static constexpr bool kMultipliesByZeros = false;
  using Fragment = Vector<Sum, Inputs>;

  HALOCONV_DEVICE static int round_offset(const Params& p, const Role& role, int round) {
    const int out = lesser(role.chunk * kChannels + role.lane % kChannels, p.cells.block_channels - 1);
    const u32 channel = divide(out, p.fan_out) * p.fan_in.value + round * Inputs;
    return int(channel / kChannels * p.image.chunk_bytes + channel % kChannels * sizeof(T));
  }
  HALOCONV_DEVICE static int channel_of(int lane, int) { return lane % kChannels; }

  struct Loading {
    HALOCONV_DEVICE static int loaded_cell(int lane) { return lane / kChannels; }
    HALOCONV_DEVICE static int loaded_slot(int) { return 0; }
    HALOCONV_DEVICE static Fragment load(u32 address) {
      const auto values = ptx::load_shared<Vector<T, Inputs>>(address);
      Fragment fragment;
#pragma unroll
      for (int i = 0; i < Inputs; ++i) fragment.at[i] = ptx::widen(values.at[i]);
      return fragment;
    }
  };

  struct Convolving : Loading {
    static constexpr int kSums = 1;
    using Factor = Fragment;
    HALOCONV_DEVICE static void multiply(Sum (&sums)[kSums], const Fragment& fragment, const Factor& factor) {
#pragma unroll
      for (int i = 0; i < Inputs; ++i) sums[0] = ptx::fma(fragment.at[i], factor.at[i], sums[0]);
    }
    HALOCONV_DEVICE static int cell_of(int lane, int) { return lane / kChannels; }

    HALOCONV_DEVICE static int weight_offset(const Params& p, int taps, u32 out, int, u32 in, int) {
      return (out / kChannels * p.rounds + in / Inputs) * taps * kTapBytes +
             (out % kChannels * Inputs + in % Inputs) * sizeof(Sum);
    }
    HALOCONV_DEVICE static void store_weight(u32 to, T weight) { ptx::store_shared(to, ptx::widen(weight)); }
    HALOCONV_DEVICE static void load_weight(Factor& factor, int, u32 tap, int lane) {
      factor = ptx::load_shared<Factor>(tap + lane % kChannels * sizeof(Factor));
    }
    HALOCONV_DEVICE static void stage(u32 address, const Sum (&sums)[kSums], int) {
      ptx::store_shared(address, ptx::narrow(sums[0], T{}));
    }
  };

  struct Correlating : Loading {
    static constexpr int kSums = Inputs;
    using Factor = Sum;
    HALOCONV_DEVICE static void multiply(Sum (&sums)[kSums], const Fragment& fragment, Factor factor) {
#pragma unroll
      for (int i = 0; i < Inputs; ++i) sums[i] = ptx::fma(fragment.at[i], factor, sums[i]);
    }
    template <int Strips>
    HALOCONV_DEVICE static void load_gradient(Factor (&factors)[Strips], u32 first_strip, int pixel_bytes, int lane) {
#pragma unroll
      for (int strip = 0; strip < Strips; ++strip) {
        const u32 pixel = first_strip + (strip * kCells + lane / kChannels) * pixel_bytes;
        factors[strip] = ptx::widen(ptx::load_shared<T>(pixel + lane % kChannels * sizeof(T)));
      }
    }
    HALOCONV_DEVICE static int slot_of(int) { return 0; }
    HALOCONV_DEVICE static int input_of(int sum) { return sum; }
    HALOCONV_DEVICE static int first_input(const Params&, const Role&, int) { return 0; }
    HALOCONV_DEVICE static Sum total(Sum sum) {
#pragma unroll
      for (int mask = kChannels; mask < 32; mask *= 2) sum += ptx::shuffle_xor(sum, mask);
      return sum;
    }
    HALOCONV_DEVICE static bool holds_total(int lane) { return lane < kChannels; }
  };
};

template <class Spec>
using CoresOf = If<Spec::kTensorCores != 0, TensorCores<typename Spec::T, FoldOf<Spec>>,
                   OrdinaryCores<typename Spec::T, Spec::kLaneInputs>>;

}  // namespace haloconv::kernels::grouped
