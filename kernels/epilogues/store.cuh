#pragma once

#include "epilogues/epilogue.cuh"
#include "epilogues/gradient_sums.cuh"
#include "epilogues/moments.cuh"
#include "epilogues/pixel_norm.cuh"
#include "epilogues/staged_rows.cuh"
#include "epilogues/store.h"
#include "loaders/patch.h"

namespace haloconv::kernels::epilogues {

// What a thread keeps from one tile to the next.
template <class Tile>
using Running = If<Tile::stores().sums != 0, GradientSums<Tile::kValues, Tile::stores().summed_through>,
                   RunningMoments<Tile::kValues>>;

// Stores a tile of an image from the accumulators, with the fusions of Tile::stores().
// `Tile` says what a thread holds:
//   kLines lines of kRun adjacent output columns, each with kValues channels from its warp's first_channel(thread);
//   line(thread, i), where a line starts in the tile;  sum(line, column, value);
//   kLinesAtOnce, for which there are registers to hold the addresses.
template <class Element, class Tile>
struct Store {
  Tile& tile;
  const Operands& operands;
  const Image& image;
  const Corner& at;
  float slope;
  const PixelNorm& norm;
  Running<Tile>& running;
  int channels;  // Of a sample.
  u32 staging;

  HALOCONV_DEVICE void run() const {
    if (!kPartial && !kAddsResidual && !kNormalises && operands.beta_f32 != 0) {
      write<true, 0>();
    } else {
      write<false, 0>();
    }
  }

  // With channels first it would take an instruction for each channel, which costs more than it saves.
  static constexpr bool kPrefetches =
      (Tile::stores().residual || Tile::stores().sums) && Tile::stores().channel_vector > 1;

  // For before the tile's products. Blocks reach their stores together, and would then all wait for memory at once.
  HALOCONV_DEVICE void prefetch_residual() const {
    constexpr int kStep = 64 / sizeof(T);
    const int thread = ptx::here(ptx::thread_index());
    const int first = kStep * (u32(thread) % 4), channel = at.channel + Tile::first_channel(thread) + first;
    const int left = lesser(4 * Tile::kValues - first, at.channel_end - channel);
    const char* sample =
        static_cast<const char*>(Finish{operands}.in_residual(operands.output)) + at.sample * image.sample_bytes;
#pragma unroll
    for (int place = 0; place < Tile::kLines * kVectorsInLine; ++place) {
      const Spot spot = spot_of(thread, place, channel);
#pragma unroll
      for (int further = 0; further < 4 * Tile::kValues; further += 4 * kStep)
        ptx::prefetch_if(spot.inside & (further < left), sample + spot.offset + sizeof(T) * further);
    }
  }

 private:
  static constexpr bool kPartial = Tile::stores().partial, kRagged = Tile::stores().ragged;
  static constexpr bool kAddsResidual = Tile::stores().residual, kSums = Tile::stores().sums;
  static constexpr bool kKeepsMoments = Tile::stores().moments && !kSums;
  static constexpr bool kNormalises = Tile::stores().normalises;
  static constexpr int kStagedChannels = Tile::stores().staged_channels;
  static constexpr int kActivation = Tile::stores().activation;
  static constexpr int kChannels = Tile::stores().channel_vector, kPixels = Tile::stores().pixel_vector;
  static constexpr int kCount = kChannels * kPixels, kVectorsInLine = Tile::kRun / kPixels;
  using T = If<kPartial, f32, Element>;
  using Finish = Epilogue<T, kCount, kAddsResidual, kActivation>;
  using Words = typename Finish::Words;
  using Batch = typename RunningMoments<Tile::kValues>::Batch;
  using Summed = GradientSums<Tile::kValues, Tile::stores().summed_through>;

  struct Spot {
    bool inside;
    i64 offset;  // In the sample.
  };

  // A place is one vector of a line.
  HALOCONV_DEVICE Spot spot_of(int thread, int place, int channel) const {
    const auto start = tile.line(thread, place / kVectorsInLine);
    const int plane = at.plane + start.plane, row = at.row + start.row;
    const int column = at.column + start.column + place % kVectorsInLine * kPixels;
    return {bool(image.holds(plane, row) & (column < image.columns)), image.offset(channel, plane, row, column)};
  }

  HALOCONV_DEVICE auto staged_rows(u32 thread) const {
    return StagedRows<decltype(Finish::as_stored({})), Tile>{tile, staging, thread};
  }

  template <bool AddsOld, int FirstLine>
  HALOCONV_DEVICE void write() const {
    constexpr int kEndLine = lesser(FirstLine + Tile::kLinesAtOnce, Tile::kLines);
    constexpr int kPlaces = (kEndLine - FirstLine) * kVectorsInLine;
    const int thread = ptx::here(ptx::thread_index());
    const int first_channel =
        at.channel + Tile::first_channel(thread) + channel_of_value(0, u32(thread) % 4, kChannels);
    PixelScales<T, Tile> pixel_scales;
    if constexpr (kNormalises)
      pixel_scales.measure(tile, operands, norm, first_channel, at.channel_end - first_channel);
    char* sample = static_cast<char*>(kPartial ? operands.scratch : operands.output) + at.sample * image.sample_bytes;
    char* addresses[kPlaces];
    bool inside[kPlaces];
    int pixels = 0;
#pragma unroll
    for (int place = 0; place < kPlaces; ++place) {
      const Spot spot = spot_of(thread, FirstLine * kVectorsInLine + place, first_channel);
      inside[place] = spot.inside;
      addresses[place] = sample + spot.offset;
      pixels += inside[place] * kPixels;
    }
    if constexpr (kKeepsMoments) running.open_batches(pixels);

    const Finish finish{operands, slope};
    const u32 pitch = kChannels > 1 ? sizeof(T) : ptx::here(image.channel_bytes);
#pragma unroll
    for (int value = 0; value < Tile::kValues; value += kChannels) {
      const int further = channel_of_value(value, 0, kChannels);
      const bool exists = !kRagged || further < at.channel_end - first_channel;
      Words residuals[kPlaces];  // For the sums, x takes their place.
#pragma unroll
      for (int place = 0; place < kPlaces * (kAddsResidual || kSums); ++place) {
        residuals[place] = ptx::load_input_if<kCount * sizeof(T)>(
            inside[place] & exists, finish.in_residual(addresses[place] + u64(pitch) * further));
      }
      float bias[kChannels], scale[kChannels];
      typename Summed::Factors factors[kChannels];
#pragma unroll
      for (int i = 0; i < kChannels; ++i) {
        bias[i] = kPartial || kNormalises || kSums ? 0 : finish.bias_if(exists, i64(first_channel) + further + i);
        scale[i] = scale_if<Tile::stores().scales>(operands, exists, at.sample, i64(first_channel) + further + i);
        if constexpr (kNormalises) scale[i] = pixel_scales.gain_if(exists, operands, i64(first_channel) + further + i);
        if constexpr (kSums)
          factors[i] = Summed::factors_if(exists, operands, at.sample * channels + first_channel + further + i);
      }
      Batch batches[kChannels];
#pragma unroll
      for (int place = 0; place < kPlaces; ++place) {
        char* address = addresses[place] + u64(pitch) * further;
        Vector<float, kCount> sums;
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          const int line = FirstLine + place / kVectorsInLine, column = place % kVectorsInLine * kPixels + i % kPixels;
          const float factor = kNormalises ? scale[i / kPixels] * pixel_scales(line, column) : scale[i / kPixels];
          sums.at[i] = tile.sum(line, column, value + i / kPixels) * factor;
        }
        const auto bias_of = [&](int i) { return bias[i / kPixels]; };
        const bool wanted = inside[place] & exists;
        if constexpr (!kPartial && !kNormalises)
          sums = finish.completed(address, sums, bias_of, residuals[place], AddsOld && wanted);
        if constexpr (!kPartial) sums = finish.activated(sums);
        const Words words = Finish::narrowed(sums);
        if constexpr (kStagedChannels > 0) {
          staged_rows(thread).put(FirstLine + place / kVectorsInLine, place % kVectorsInLine, value,
                                  Finish::as_stored(words));
        } else {
          ptx::store_global_if(wanted, address, Finish::as_stored(words));
        }
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          const int channel = i / kPixels;
          const float stored = Finish::element_of(words, i);
          if constexpr (kSums)
            running.add(value + channel, factors[channel], slope, Finish::element_of(residuals[place], i), stored,
                        inside[place]);
          if constexpr (kKeepsMoments)
            running.add(batches[channel], value + channel, stored, inside[place], place == 0 && i % kPixels == 0);
        }
      }
      if constexpr (kKeepsMoments) {
#pragma unroll
        for (int i = 0; i < kChannels; ++i) running.close(batches[i], value + i);
      }
      if constexpr (kStagedChannels > 0) {
        if ((further + 4) % kStagedChannels == 0)
          staged_rows(ptx::here(thread)).flush(sample, image, at, at.channel + further + 4 - kStagedChannels);
      }
    }
    if constexpr (kEndLine < Tile::kLines) write<AddsOld, kEndLine>();
  }
};

}  // namespace haloconv::kernels::epilogues
