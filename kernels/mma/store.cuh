#pragma once

#include "epilogues/epilogue.cuh"
#include "mma/folded.cuh"

namespace haloconv::kernels::mma {

// Writes a warp's sums. They pass through shared memory, so that stores run along whichever axis is dense.
template <class Spec>
struct TileStore {
  using T = typename Spec::Y;
  static constexpr int kRows = Spec::kRows, kColumns = Spec::kColumns;
  static constexpr int kChannels = 16 * kColumns, kChannelPitch = slab_channel_pitch(kChannels);
  using Sums = float[kRows][2 * kColumns][4];

  const Operands& operands;
  const Output& output;
  i64 corner;             // In elements.
  Point left;             // Positions from the corner to the image's end.
  int channel, channels;  // The first, and how many are left.

  HALOCONV_DEVICE void scale(Sums& sums) const {
#pragma unroll
    for (int j = 0; j < 4 * kColumns; ++j) {
      const int column = j / 2 * 8 + lane() % 4 * 2 + j % 2;
      const float factor = epilogues::fp8_scale_if<Spec::kFp8>(operands, column < channels, i64(channel) + column);
#pragma unroll
      for (auto& row : sums) row[j / 2][j % 2] *= factor, row[j / 2][j % 2 + 2] *= factor;
    }
  }

  HALOCONV_DEVICE void write(const Sums& sums, const Tile& tile) const {
    const int warp = ptx::thread_index() / 32;
    const u32 slab = ptx::shared_base() + warp * slab_bytes(kChannels);
#pragma unroll 1
    for (int part = 0; part < kRows / 2; ++part) {
      const int offset = offset_of(tile, Spec::kFolded ? folded_pixel<kRows>(tile, 2 * part + lane() / 16, lane() % 16)
                                                       : (warp * kRows / 2 + part) * kSlabPixels + lane());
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
    for (int i = 0; i < kRows; ++i) {
      if (i / 2 != part) continue;
#pragma unroll
      for (int pair = 0; pair < 4 * kColumns; ++pair) {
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

  // Adjacent elements of the output.
  template <int Count>
  struct Run {
    bool wanted;
    i64 at;
    int column;
    Vector<float, Count> sums;
  };

  // Each lane knows the offset of one of the slab's pixels.
  template <bool AlongChannels, int Count>
  HALOCONV_DEVICE Run<Count> run_of(u32 slab, int lanes_offset, u32 number) const {
    constexpr u32 kRuns = (AlongChannels ? kChannels : kSlabPixels) / Count;
    const u32 run = 32 * number + lane(), along = run % kRuns * Count, across = run / kRuns;
    const int pixel = AlongChannels ? across : along, column = AlongChannels ? along : across;
    const int offset = ptx::shuffle(lanes_offset, pixel);
    return {bool((offset >= 0) & (column < channels)),
            corner + offset + (AlongChannels ? column : column * output.channel_stride), column,
            ptx::load_shared<Vector<float, Count>>(slab + place<AlongChannels>(pixel, column))};
  }

  // A batch starts all its loads before its first store. Only that much is unrolled, to keep the compile short.
  template <bool AlongChannels, int Count>
  HALOCONV_DEVICE void drain(u32 slab, int offset) const {
    using Epilogue = epilogues::Epilogue<T, Count, Spec::kResidual != 0, Spec::kActivation>;
    constexpr int kBatch = kRows * kColumns > 8 ? 2 : 4, kBiases = AlongChannels ? Count : 1;
    const Epilogue epilogue{operands, output.slope};
    T* const results = static_cast<T*>(operands.output);
#pragma unroll 1
    for (int first = 0; first < kChannels / Count; first += kBatch) {
      Run<Count> runs[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) runs[i] = run_of<AlongChannels, Count>(slab, offset, first + i);
      if (output.split_stride != 0) {
#pragma unroll
        for (const Run<Count>& run : runs)
          epilogues::Epilogue<f32, Count>::store_rounded_if(run.wanted, static_cast<float*>(operands.scratch) + run.at,
                                                            run.sums);
        continue;
      }
      typename Epilogue::Words residuals[kBatch];
      float biases[kBatch][kBiases] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) residuals[i] = epilogue.residual_if(runs[i].wanted, results + runs[i].at);
      if (operands.bias != nullptr) {
#pragma unroll
        for (int i = 0; i < kBatch * kBiases; ++i) {
          const Run<Count>& run = runs[i / kBiases];
          biases[i / kBiases][i % kBiases] = epilogue.bias_if(run.wanted, i64(channel + run.column) + i % kBiases);
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        epilogue.store_if(
            runs[i].wanted, results + runs[i].at, runs[i].sums, [&](int j) { return biases[i][j % kBiases]; },
            residuals[i], epilogue.adds_old());
      }
    }
  }
};

}  // namespace haloconv::kernels::mma
