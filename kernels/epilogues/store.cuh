#pragma once

#include "common/activation.cuh"
#include "epilogues/moments.cuh"
#include "epilogues/store.h"
#include "loaders/patch.h"

namespace haloconv::kernels::epilogues {

template <class T>
HALOCONV_DEVICE float read_if(bool wanted, const T* from) {
  using Bits = If<sizeof(T) == 2, u16, u32>;
  return ptx::widen(ptx::bit_cast<T>(Bits(ptx::load_input_if<sizeof(T)>(wanted, from).at[0])));
}

// Writes alpha * sum + bias + beta * output straight from the accumulators, with the fusions of Tile::stores().
// `Tile` says what a thread holds:
//   kLines lines of kRun adjacent output columns, each with kValues channels from its warp's first_channel(thread);
//   line(thread, i), where a line starts in the tile;  sum(line, column, value);
//   kLinesAtOnce, for which there are registers to hold the addresses.
template <class Element, class Tile>
struct Store {
  const Tile& tile;
  const Operands& operands;
  const Image& image;
  const Corner& at;
  float slope;
  RunningMoments<Tile::kValues>& moments;

  HALOCONV_DEVICE void run() const {
    if (!kPartial && !kAddsResidual && operands.beta_f32 != 0) {
      write<true, 0>();
    } else {
      write<false, 0>();
    }
  }

 private:
  static constexpr bool kPartial = Tile::stores().partial, kRagged = Tile::stores().ragged;
  static constexpr bool kAddsResidual = Tile::stores().residual, kKeepsMoments = Tile::stores().moments;
  static constexpr int kActivation = Tile::stores().activation;
  static constexpr int kChannels = Tile::stores().channel_vector, kPixels = Tile::stores().pixel_vector;
  static constexpr int kCount = kChannels * kPixels, kVectorsInLine = Tile::kRun / kPixels;
  using T = If<kPartial, f32, Element>;
  using Words = Vector<u32, ceil_div<int>(kCount * sizeof(T), 4)>;
  using Batch = typename RunningMoments<Tile::kValues>::Batch;

  // A place is one vector of a line.
  template <bool AddsOld, int FirstLine>
  HALOCONV_DEVICE void write() const {
    constexpr int kEndLine = lesser(FirstLine + Tile::kLinesAtOnce, Tile::kLines);
    constexpr int kPlaces = (kEndLine - FirstLine) * kVectorsInLine;
    const int thread = ptx::here(ptx::thread_index());
    const int first_channel =
        at.channel + Tile::first_channel(thread) + channel_of_value(0, u32(thread) % 4, kChannels);
    char* sample = static_cast<char*>(kPartial ? operands.scratch : operands.output) + at.sample * image.sample_bytes;
    char* addresses[kPlaces];
    bool inside[kPlaces];
    int pixels = 0;
#pragma unroll
    for (int place = 0; place < kPlaces; ++place) {
      const auto start = tile.line(thread, FirstLine + place / kVectorsInLine);
      const int plane = at.plane + start.plane, row = at.row + start.row;
      const int column = at.column + start.column + place % kVectorsInLine * kPixels;
      inside[place] = image.holds(plane, row) & (column < image.columns);
      addresses[place] = sample + image.offset(first_channel, plane, row, column);
      pixels += inside[place] * kPixels;
    }
    if constexpr (kKeepsMoments) moments.open_batches(pixels);

    const float alpha = operands.alpha_f32, beta = operands.beta_f32;
    const Element* biases = static_cast<const Element*>(operands.bias) + first_channel;
    const u32 channel_bytes = kChannels > 1 ? sizeof(T) : ptx::here(image.channel_bytes);
#pragma unroll
    for (int value = 0; value < Tile::kValues; value += kChannels) {
      const int further = channel_of_value(value, 0, kChannels);
      const bool exists = !kRagged || further < at.channel_end - first_channel;
      Words residuals[kPlaces];
#pragma unroll
      for (int place = 0; place < kPlaces * kAddsResidual; ++place) {
        residuals[place] = residual_if(inside[place] & exists, addresses[place] + u64(channel_bytes) * further);
      }
      float bias[kChannels];
#pragma unroll
      for (int i = 0; i < kChannels; ++i)
        bias[i] = kPartial ? 0 : read_if(exists & (operands.bias != nullptr), biases + further + i);
      Batch batches[kChannels];
#pragma unroll
      for (int place = 0; place < kPlaces; ++place) {
        char* address = addresses[place] + u64(channel_bytes) * further;
        float results[kCount];
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          const float sum = tile.sum(FirstLine + place / kVectorsInLine, place % kVectorsInLine * kPixels + i % kPixels,
                                     value + i / kPixels);
          results[i] = kPartial ? sum : ptx::fma(alpha, sum, bias[i / kPixels]);
          if constexpr (kAddsResidual) results[i] += element_of(residuals[place], i);
        }
        if constexpr (AddsOld) {
          if (inside[place] & exists) add_old(results, beta, address);
        }
        const Words words = activated(results);
#pragma unroll
        for (int i = 0; i < kCount * kKeepsMoments; ++i) {
          moments.add(batches[i / kPixels], value + i / kPixels, element_of(words, i), inside[place],
                      place == 0 && i % kPixels == 0);
        }
        store_if(inside[place] & exists, address, words);
      }
#pragma unroll
      for (int i = 0; i < kChannels * kKeepsMoments; ++i) moments.close(batches[i], value + i);
    }
    if constexpr (kEndLine < Tile::kLines) write<AddsOld, kEndLine>();
  }

  // The residual lies as the output does.
  HALOCONV_DEVICE Words residual_if(bool wanted, const char* address) const {
    const u64 shift = reinterpret_cast<u64>(operands.extra[kResidual]) - reinterpret_cast<u64>(operands.output);
    return ptx::load_input_if<kCount * sizeof(T)>(
        wanted, reinterpret_cast<const void*>(reinterpret_cast<u64>(address) + shift));
  }

  // The activation takes the rounded sum, as it would in a pass of its own.
  HALOCONV_DEVICE Words activated(float (&results)[kCount]) const {
    if constexpr (kActivation != kNoActivation) {
      const Words words = narrowed(results);
#pragma unroll
      for (int i = 0; i < kCount; ++i) results[i] = activate<kActivation>(element_of(words, i), slope);
    }
    return narrowed(results);
  }

  HALOCONV_DEVICE static void add_old(float (&results)[kCount], float beta, const char* address) {
    const auto old = ptx::load_global<Vector<T, kCount>>(address);
#pragma unroll
    for (int i = 0; i < kCount; ++i) results[i] = ptx::fma(beta, ptx::widen(old.at[i]), results[i]);
  }

  HALOCONV_DEVICE static float element_of(const Words& words, int i) {
    if constexpr (sizeof(T) == 2) {
      return ptx::widen(T{u16(words.at[i / 2] >> i % 2 * 16)});
    } else {
      return ptx::float_of(words.at[i]);
    }
  }

  HALOCONV_DEVICE static Words narrowed(const float (&results)[kCount]) {
    Words words;
#pragma unroll
    for (int i = 0; i < ceil_div<int>(kCount * sizeof(T), 4); ++i) {
      if constexpr (sizeof(T) == 4) {
        words.at[i] = ptx::bits_of(results[i]);
      } else if constexpr (kCount == 1) {
        words.at[i] = ptx::narrow(results[0], T{}).bits;
      } else {
        words.at[i] = ptx::narrow_pair(results[2 * i], results[2 * i + 1], T{});
      }
    }
    return words;
  }

  HALOCONV_DEVICE static void store_if(bool wanted, char* address, const Words& words) {
    if constexpr (kCount * sizeof(T) == 2) {
      ptx::store_global_if(wanted, address, T{u16(words.at[0])});
    } else {
      ptx::store_global_if(wanted, address, words);
    }
  }
};

}  // namespace haloconv::kernels::epilogues
