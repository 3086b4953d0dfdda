#pragma once

#include "transform/line.cuh"

// Finds the powers of two that bring an operand into the range of f16, or that none does.
namespace haloconv::kernels::transform {

// Magnitudes are ordered as their bits are. Inf and NaN count as zero, since no scale changes them.
HALOCONV_DEVICE u32 finite_magnitude(float value) {
  const u32 bits = ptx::bits_of(value) & 0x7fffffff;
  return bits < 0x7f800000 ? bits : 0;
}

// The largest magnitude, and the lowest *level*: the largest magnitude in a pixel's vector of channels, unless all are
// zero. One faint value among others loses nothing that a sum would keep, but a faint vector does.
struct alignas(8) Range {
  u32 largest = 0, lowest = ~0u;

  HALOCONV_DEVICE void add(const Range& other) {
    largest = greater(largest, other.largest);
    lowest = lesser(lowest, other.lowest);
  }
  HALOCONV_DEVICE void add_warp() {
#pragma unroll
    for (int mask = 16; mask > 0; mask /= 2) add({ptx::shuffle_xor(largest, mask), ptx::shuffle_xor(lowest, mask)});
  }
};

// Behind a ReLU, a value that is alone in its vector may be faint by chance, so it counts as 2^16 times as large.
HALOCONV_DEVICE u32 level_of(u32 largest, float sum) {
  return largest == 0 ? ~0u : ptx::bits_of(sum) == largest ? largest + (16u << 23) : largest;
}

// Writes shares of the Range, as [sample][share] or [channel][share]. The verdict starts as that of the other operand,
// which is at Operands::other. Spec: as for Channels; kByPosition.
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
    u32 largest[kTermChannels] = {}, lowest = ~0u;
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
      for (const Channels<Spec>& vector : batch) {
        u32 of_vector = 0;
        float sum = 0;
#pragma unroll
        for (int i = 0; i < kTermChannels; ++i) {
          const u32 magnitude = finite_magnitude(vector[i]);
          largest[i] = greater(largest[i], magnitude);
          of_vector = greater(of_vector, magnitude);
          sum += ptx::float_of(magnitude);
        }
        lowest = lesser(lowest, level_of(of_vector, sum));
      }
    }

    const auto address = [](int position, int channel) -> u32 {
      return ptx::shared_base() + sizeof(Range) * (position * (kTileChannels + 1) + channel);
    };
#pragma unroll
    for (int i = 0; i < kTermChannels; ++i)
      ptx::store_shared(address(seat.position, seat.lane * kTermChannels + i), Range{largest[i], lowest});
    ptx::sync_block();
    const int thread = ptx::thread_index();
    if (thread >= kTileChannels) return;
    if (thread == 0 && ptx::block_index() == 0)
      ptx::store_global(operands.extra[kVerdict], p.follows_other ? ptx::load_input<int>(operands.other) : 0);
    Range found;
#pragma unroll 8
    for (int position = 0; position < kPositions; ++position)
      found.add(ptx::load_shared<Range>(address(position, thread)));
    Range* const shares = static_cast<Range*>(operands.output);
    if (p.box.scales_channels) {
      const int channel = first_channel + thread;
      if (channel < p.box.channels) ptx::store_global(shares + i64(channel) * p.ranges.value + range, found);
    } else {
      found.add_warp();
      if (thread % 32 == 0) ptx::store_global(shares + i64(ptx::block_index()) * kSharesOfASample + thread / 32, found);
    }
  }
};

// A block turns the shares of one sample or channel into its scale. Divided by that, no term reaches 2^15. It calls
// for the fallback if a large value, such as a fill value, would make a level subnormal. Small values cannot: gradients
// often fade to nothing, and would be slow for no gain.
template <class Spec>
struct Scale {
  using Params = ScaleParams;
  static constexpr int kThreads = transform::kThreads, kMinBlocks = 4;
  static constexpr float kLarge = 256;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    const int thread = ptx::thread_index();
    const Range* const shares = static_cast<const Range*>(operands.image) + i64(ptx::block_index()) * p.shares;
    Range found;
#pragma unroll 4
    for (int share = thread; share < p.shares; share += kThreads) found.add(ptx::load_input<Range>(shares + share));
    found.add_warp();
    if (thread % 32 == 0) ptx::store_shared(ptx::shared_base() + thread / 32 * 8, found);
    ptx::sync_block();
    if (thread != 0) return;
#pragma unroll
    for (int warp = 1; warp < kThreads / 32; ++warp) found.add(ptx::load_shared<Range>(ptx::shared_base() + warp * 8));
    const int exponent = greater(int(found.largest >> 23) + p.growth_bits - 14, 1);
    ptx::store_global(static_cast<u32*>(operands.output) + ptx::block_index(), u32(exponent) << 23);
    if (ptx::float_of(found.largest) >= kLarge && int(found.lowest >> 23) < exponent - 14)
      ptx::store_global(operands.extra[kVerdict], 1);
  }
};

}  // namespace haloconv::kernels::transform
