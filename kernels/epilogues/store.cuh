#pragma once

#include "common/entry.cuh"
#include "epilogues/store.h"
#include "loaders/patch.h"

namespace haloconv::kernels::epilogues {

template <class T>
HALOCONV_DEVICE float read_if(bool wanted, const T* from) {
  using Bits = If<sizeof(T) == 2, u16, u32>;
  return ptx::widen(ptx::bit_cast<T>(Bits(ptx::load_input_if<sizeof(T)>(wanted, from).at[0])));
}

// Writes alpha * sum + bias + beta * output straight from the accumulators. `Tile` says what a thread holds:
//   kLines lines of kRun adjacent output columns, each with kValues channels;
//   line(thread, i), where a line starts in the tile;  sum(line, column, value);  stores().
template <class Element, class Tile>
struct Store {
  HALOCONV_DEVICE static void run(const Tile& tile, const Operands& operands, const Image& image, const Corner& at) {
    if (!kPartial && operands.beta_f32 != 0) {
      write<true>(tile, operands, image, at);
    } else {
      write<false>(tile, operands, image, at);
    }
  }

 private:
  static constexpr bool kPartial = Tile::stores().partial, kRagged = Tile::stores().ragged;
  static constexpr int kChannels = Tile::stores().channel_vector, kPixels = Tile::stores().pixel_vector;
  static constexpr int kCount = kChannels * kPixels;
  static constexpr int kVectorsInLine = Tile::kRun / kPixels, kPlaces = Tile::kLines * kVectorsInLine;
  using T = If<kPartial, f32, Element>;

  template <bool AddsOld>
  HALOCONV_DEVICE static void write(const Tile& tile, const Operands& operands, const Image& image, const Corner& at) {
    const int thread = ptx::here(ptx::thread_index());
    const int first_channel = at.channel + channel_of_value(0, u32(thread) % 4, kChannels);
    char* sample = static_cast<char*>(kPartial ? operands.scratch : operands.output) + at.sample * image.sample_bytes;
    char* addresses[kPlaces];
    bool inside[kPlaces];
#pragma unroll
    for (int place = 0; place < kPlaces; ++place) {
      const auto start = tile.line(thread, place / kVectorsInLine);
      const int plane = at.plane + start.plane, row = at.row + start.row;
      const int column = at.column + start.column + place % kVectorsInLine * kPixels;
      inside[place] = image.holds(plane, row) & (column < image.columns);
      addresses[place] = sample + image.offset(first_channel, plane, row, column);
    }

    const float alpha = operands.alpha_f32, beta = operands.beta_f32;
    const Element* biases = static_cast<const Element*>(operands.bias) + first_channel;
    const u32 channel_bytes = kChannels > 1 ? sizeof(T) : ptx::here(image.channel_bytes);
#pragma unroll
    for (int value = 0; value < Tile::kValues; value += kChannels) {
      const int further = channel_of_value(value, 0, kChannels);
      const bool exists = !kRagged || further < at.channel_end - first_channel;
      float bias[kChannels];
#pragma unroll
      for (int i = 0; i < kChannels; ++i)
        bias[i] = kPartial ? 0 : read_if(exists & (operands.bias != nullptr), biases + further + i);
#pragma unroll
      for (int place = 0; place < kPlaces; ++place) {
        char* address = addresses[place] + u64(channel_bytes) * further;
        float results[kCount];
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          const float sum =
              tile.sum(place / kVectorsInLine, place % kVectorsInLine * kPixels + i % kPixels, value + i / kPixels);
          results[i] = kPartial ? sum : ptx::fma(alpha, sum, bias[i / kPixels]);
        }
        if constexpr (AddsOld) {
          if (inside[place] & exists) add_old(results, beta, address);
        }
        ptx::store_global_if(inside[place] & exists, address, narrowed(results));
      }
    }
  }

  HALOCONV_DEVICE static void add_old(float (&results)[kCount], float beta, const char* address) {
    const auto old = ptx::load_global<Vector<T, kCount>>(address);
#pragma unroll
    for (int i = 0; i < kCount; ++i) results[i] = ptx::fma(beta, ptx::widen(old.at[i]), results[i]);
  }

  HALOCONV_DEVICE static auto narrowed(const float (&results)[kCount]) {
    if constexpr (sizeof(T) == 2 && kCount == 1) {
      return ptx::narrow(results[0], T{});
    } else {
      Vector<u32, kCount * sizeof(T) / 4> words;
#pragma unroll
      for (int i = 0; i < kCount * int(sizeof(T)) / 4; ++i) {
        if constexpr (sizeof(T) == 2) {
          words.at[i] = ptx::narrow_pair(results[2 * i], results[2 * i + 1], T{});
        } else {
          words.at[i] = ptx::bits_of(results[i]);
        }
      }
      return words;
    }
  }
};

}  // namespace haloconv::kernels::epilogues
