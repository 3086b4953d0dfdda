#pragma once

#include "common/blend.cuh"
#include "mma/patch.cuh"

namespace haloconv::kernels::mma {

// Writes a warp's sums. They pass through shared memory, so that stores run along whichever axis is dense.
template <class T, int Rows, int Columns>
struct TileStore {
  static constexpr int kChannels = 16 * Columns, kChannelPitch = slab_channel_pitch(kChannels);
  using Sums = float[Rows][2 * Columns][4];

  const Operands& operands;
  const Output& output;
  i64 corner;             // In elements.
  Point left;             // Positions from the corner to the image's end.
  int channel, channels;  // The first, and how many are left.

  HALOCONV_DEVICE void write(const Sums& sums, const Tile& tile) const {
    const int warp = ptx::thread_index() / 32;
    const u32 slab = ptx::shared_base() + warp * slab_bytes(kChannels);
#pragma unroll 1
    for (int part = 0; part < Rows / 2; ++part) {
      const int offset = offset_of(tile, (warp * Rows / 2 + part) * kSlabPixels + lane());
      if (output.along_channels) {
        write_slab<true>(sums, part, slab, offset);
      } else {
        write_slab<false>(sums, part, slab, offset);
      }
    }
  }

 private:
  HALOCONV_DEVICE static int lane() { return ptx::thread_index() % 32; }

  template <bool AlongChannels>
  HALOCONV_DEVICE static u32 place(int pixel, int column) {
    return 4 * (AlongChannels ? pixel * kChannelPitch + column : column * kSlabPixelPitch + pixel);
  }

  // Negative if there is no such pixel.
  HALOCONV_DEVICE int offset_of(const Tile& tile, int pixel) const {
    const Point point = point_in(tile, pixel);
    bool inside = pixel < tile.pixels;
    int offset = 0;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      inside &= point.at[axis] < left.at[axis];
      offset += point.at[axis] * output.hops[axis];
    }
    return inside ? offset : -1;
  }

  template <bool AlongChannels>
  HALOCONV_DEVICE void write_slab(const Sums& sums, int part, u32 slab, int offset) const {
    const u32 mine = slab + place<AlongChannels>(lane() / 4, lane() % 4 * 2);
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      if (i / 2 != part) continue;
#pragma unroll
      for (int pair = 0; pair < 4 * Columns; ++pair) {
        const u32 to = mine + place<AlongChannels>(i % 2 * 16 + pair % 2 * 8, pair / 2 * 8);
        const Vector<float, 2> two{sums[i][pair / 2][pair % 2 * 2], sums[i][pair / 2][pair % 2 * 2 + 1]};
        if (AlongChannels) {
          ptx::store_shared(to, two);
        } else {
          ptx::store_shared(to, two.at[0]);
          ptx::store_shared(to + place<false>(0, 1), two.at[1]);
        }
      }
    }
    ptx::sync_warp();
    if (output.vectors) {
      drain<AlongChannels, 4>(slab, offset);
    } else {
      drain<AlongChannels, 1>(slab, offset);
    }
    ptx::sync_warp();
  }

  // Each lane knows the offset of one of the slab's pixels.
  template <bool AlongChannels, int Count, int Unroll, class Store>
  HALOCONV_DEVICE void each_run(u32 slab, int lanes_offset, Store store) const {
    constexpr u32 kRuns = (AlongChannels ? kChannels : kSlabPixels) / Count;
#pragma unroll Unroll
    for (u32 i = 0; i < kChannels / Count; ++i) {
      const u32 run = 32 * i + lane(), along = run % kRuns * Count, across = run / kRuns;
      const int pixel = AlongChannels ? across : along, column = AlongChannels ? along : across;
      const int offset = ptx::shuffle(lanes_offset, pixel);
      store((offset >= 0) & (column < channels),
            corner + offset + (AlongChannels ? column : column * output.channel_stride), column,
            ptx::load_shared<Vector<float, Count>>(slab + place<AlongChannels>(pixel, column)));
    }
  }

  // Only the plainest case is unrolled, to keep the compile short.
  template <bool AlongChannels, int Count>
  HALOCONV_DEVICE void drain(u32 slab, int offset) const {
    const Blend<T> blend(operands);
    T* const results = static_cast<T*>(operands.output);
    if (output.split_stride != 0) {
      each_run<AlongChannels, Count, 1>(slab, offset, [&](bool wanted, i64 at, int, const Vector<float, Count>& sums) {
        if (wanted) ptx::store_global(static_cast<float*>(operands.scratch) + at, sums);
      });
    } else if (blend.beta == 0 && blend.biases == nullptr) {
      each_run<AlongChannels, Count, Count>(slab, offset, [&](bool wanted, i64 at, int, Vector<float, Count> sums) {
#pragma unroll
        for (float& sum : sums.at) sum = ptx::fma(blend.alpha, sum, 0.f);
        store_rounded(wanted, results + at, sums);
      });
    } else {
      each_run<AlongChannels, Count, 1>(slab, offset, [&](bool wanted, i64 at, int column, Vector<float, Count> sums) {
        if (!wanted) return;
        Vector<T, Count> old{};
        if (blend.beta != 0) old = ptx::load_global<Vector<T, Count>>(results + at);
#pragma unroll
        for (int i = 0; i < Count; ++i) {
          const float sum = ptx::fma(blend.alpha, sums.at[i], blend.bias(channel + column + (AlongChannels ? i : 0)));
          sums.at[i] = ptx::fma(blend.beta, ptx::widen(old.at[i]), sum);
        }
        store_rounded(true, results + at, sums);
      });
    }
  }

  template <int Count>
  HALOCONV_DEVICE static void store_rounded(bool wanted, T* to, const Vector<float, Count>& values) {
    if constexpr (sizeof(T) == 4) {
      ptx::store_global_if(wanted, to, ptx::bit_cast<Vector<u32, Count>>(values));
    } else if constexpr (Count == 1) {
      ptx::store_global_if(wanted, to, ptx::narrow(values.at[0], T{}));
    } else {
      ptx::store_global_if(
          wanted, to,
          Words2{ptx::narrow_pair(values.at[0], values.at[1], T{}), ptx::narrow_pair(values.at[2], values.at[3], T{})});
    }
  }
};

}  // namespace haloconv::kernels::mma
