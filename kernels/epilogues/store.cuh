#pragma once

#include "common/entry.cuh"
#include "epilogues/store.h"
#include "loaders/patch.h"

namespace haloconv::kernels::epilogues {

// Writes alpha * sum + bias + beta * output straight from the accumulators. `Tile` says what a thread holds:
//   kLines lines of kRun adjacent output columns, each with kValues channels;
//   line(i), where a line starts in the tile;  sum(line, column, value);  stores().
template <class Element, class Tile>
struct Store {
  using T = If<Tile::stores().partial != 0, f32, Element>;
  static constexpr int kChannels = Tile::stores().channel_vector, kPixels = Tile::stores().pixel_vector;
  static constexpr int kCount = kChannels * kPixels;

  HALOCONV_DEVICE static void run(Tile& tile, const Operands& operands, const Image& image, const Corner& at) {
    if constexpr (!Tile::stores().partial) {
      const float alpha = float(operands.alpha), beta = float(operands.beta);
      if (alpha != 1 || operands.bias != nullptr) scale_and_shift(tile, alpha, operands.bias, at);
      if (beta != 0) {
        for_each_vector(tile, operands.output, image, at, [&](char* address, auto sum) {
          const auto old = ptx::load_global<Vector<T, kCount>>(address);
#pragma unroll
          for (int i = 0; i < kCount; ++i) sum(i) = ptx::fma(beta, ptx::widen(old.at[i]), sum(i));
        });
      }
    }
    for_each_vector(tile, Tile::stores().partial ? operands.scratch : operands.output, image, at,
                    [](char* address, auto sum) { ptx::store_global(address, narrowed(sum)); });
  }

 private:
  HALOCONV_DEVICE static int channel(const Corner& at, int value) {
    return at.channel + channel_of_value(value, ptx::thread_index() % 4, kChannels);
  }

  HALOCONV_DEVICE static void scale_and_shift(Tile& tile, float alpha, const void* biases, const Corner& at) {
#pragma unroll
    for (int value = 0; value < Tile::kValues; ++value) {
      float bias = 0;
      if (biases != nullptr && (!Tile::stores().ragged || channel(at, value) < at.channel_end)) {
        bias = ptx::widen(ptx::load_input<Element>(static_cast<const Element*>(biases) + channel(at, value)));
      }
#pragma unroll
      for (int i = 0; i < Tile::kLines * Tile::kRun; ++i) {
        float& sum = tile.sum(i / Tile::kRun, i % Tile::kRun, value);
        sum = ptx::fma(alpha, sum, bias);
      }
    }
  }

  template <class Sum>
  HALOCONV_DEVICE static auto narrowed(Sum sum) {
    if constexpr (sizeof(T) == 2 && kCount > 1) {
      Vector<u32, kCount / 2> pairs;
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) pairs.at[i] = ptx::narrow_pair(sum(2 * i), sum(2 * i + 1), T{});
      return pairs;
    } else {
      Vector<T, kCount> elements;
#pragma unroll
      for (int i = 0; i < kCount; ++i) elements.at[i] = ptx::narrow(sum(i), T{});
      return elements;
    }
  }

  // Calls visit(address, sum) for each vector inside the image, where sum(i) is the accumulator of its element i.
  template <class Visit>
  HALOCONV_DEVICE static void for_each_vector(Tile& tile, void* data, const Image& image, const Corner& at,
                                              Visit visit) {
    char* sample = static_cast<char*>(data) + at.sample * image.sample_bytes;
    const u32 channel_bytes = kChannels > 1 ? sizeof(T) : image.channel_bytes;
    const int first_channel = channel(at, 0);
#pragma unroll
    for (int line = 0; line < Tile::kLines; ++line) {
      const auto start = tile.line(line);
      const int plane = at.plane + start.plane, row = at.row + start.row;
#pragma unroll
      for (int pixel = 0; pixel < Tile::kRun; pixel += kPixels) {
        const int column = at.column + start.column + pixel;
        if (!image.holds(plane, row) || column >= image.columns) continue;
        char* first = sample + image.offset(first_channel, plane, row, column);
#pragma unroll
        for (int value = 0; value < Tile::kValues; value += kChannels) {
          const int further = channel_of_value(value, 0, kChannels);
          if (Tile::stores().ragged && further >= at.channel_end - first_channel) continue;
          visit(first + u64(channel_bytes) * further,
                [&](int i) -> float& { return tile.sum(line, pixel + i % kPixels, value + i / kPixels); });
        }
      }
    }
  }
};

}  // namespace haloconv::kernels::epilogues
