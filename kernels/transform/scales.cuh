#pragma once

#include "transform/line.cuh"

// Finds the powers of two that bring an operand into the range of f16.
namespace haloconv::kernels::transform {

// Magnitudes are ordered as their bits are. Inf and NaN count as zero, since no scale changes them.
HALOCONV_DEVICE u32 finite_magnitude(float value) {
  const u32 bits = ptx::bits_of(value) & 0x7fffffff;
  return bits < 0x7f800000 ? bits : 0;
}

HALOCONV_DEVICE u32 largest_in_warp(u32 value) {
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) value = greater(value, ptx::shuffle_xor(value, mask));
  return value;
}

// Writes shares of the largest magnitude, as [sample][share] or [channel][share]. Spec: as for Channels; kByPosition.
template <class Spec>
struct Measure {
  using Params = MeasureParams;
  static constexpr int kThreads = transform::kThreads, kMinBlocks = 4, kTileChannels = kLanes * kTermChannels;
  static constexpr int kBatch = Spec::kVectors ? 4 : 2;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    int sample = ptx::block_index();
    const int first_channel = take_digit(sample, p.channel_tiles) * kTileChannels, range = take_digit(sample, p.ranges);
    const int end = lesser((range + 1) * p.range_positions, p.positions);
    const Seat<Spec::kByPosition> seat;
    u32 largest[kTermChannels] = {};
#pragma unroll 1
    for (int first = range * p.range_positions + seat.position; first < end; first += kBatch * kPositions) {
      Channels<Spec> batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int position = first + i * kPositions;
        batch[i].load(operands, p.box, Line(p.box, sample * p.positions + position), 0,
                      first_channel + seat.lane * kTermChannels, position < end);
      }
#pragma unroll
      for (int i = 0; i < kBatch * kTermChannels; ++i) {
        u32& so_far = largest[i % kTermChannels];
        so_far = greater(so_far, finite_magnitude(batch[i / kTermChannels][i % kTermChannels]));
      }
    }

    const auto address = [](int position, int channel) {
      return ptx::shared_base() + 4 * (position * (kTileChannels + 1) + channel);
    };
#pragma unroll
    for (int i = 0; i < kTermChannels; ++i)
      ptx::store_shared(address(seat.position, seat.lane * kTermChannels + i), largest[i]);
    ptx::sync_block();
    const int thread = ptx::thread_index();
    if (thread >= kTileChannels) return;
    u32 of_channel = 0;
#pragma unroll 8
    for (int position = 0; position < kPositions; ++position)
      of_channel = greater(of_channel, ptx::load_shared<u32>(address(position, thread)));
    u32* const shares = static_cast<u32*>(operands.output);
    if (p.box.scales_channels) {
      const int channel = first_channel + thread;
      if (channel < p.box.channels) ptx::store_global(shares + i64(channel) * p.ranges.value + range, of_channel);
    } else {
      const u32 of_warp = largest_in_warp(of_channel);
      if (thread % 32 == 0)
        ptx::store_global(shares + i64(ptx::block_index()) * kSharesOfASample + thread / 32, of_warp);
    }
  }
};

// A block turns the shares of one sample or channel into its scale. Divided by that, no term reaches 2^15.
template <class Spec>
struct Scale {
  using Params = ScaleParams;
  static constexpr int kThreads = transform::kThreads, kMinBlocks = 4;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const int thread = ptx::thread_index();
    const u32* const shares = static_cast<const u32*>(operands.image) + i64(ptx::block_index()) * p.shares;
    u32 largest = 0;
#pragma unroll 4
    for (int share = thread; share < p.shares; share += kThreads)
      largest = greater(largest, ptx::load_input<u32>(shares + share));
    largest = largest_in_warp(largest);
    if (thread % 32 == 0) ptx::store_shared(ptx::shared_base() + thread / 32 * 4, largest);
    ptx::sync_block();
    if (thread != 0) return;
#pragma unroll
    for (int warp = 1; warp < kThreads / 32; ++warp)
      largest = greater(largest, ptx::load_shared<u32>(ptx::shared_base() + warp * 4));
    const int exponent = greater(int(largest >> 23) + p.growth_bits - 14, 1);
    ptx::store_global(static_cast<u32*>(operands.output) + ptx::block_index(), u32(exponent) << 23);
  }
};

}  // namespace haloconv::kernels::transform
