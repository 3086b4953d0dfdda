#pragma once

#include "loaders/through_registers.cuh"

namespace haloconv::kernels::loaders {

// For a few input channels, which alone would leave most of a product empty: the taps of a filter row become the
// channels of one pixel, as tap * channels + channel. The rest is zero, so no NaN meets a padded weight.
template <class T, class Fed>
struct StemTasks {
  static constexpr int kChannels = Fed::feed().access.stem_channels;
  static constexpr int kValues = Fed::feed().access.stem_taps * kChannels;
  static constexpr u32 kSpan = Fed::feed().patch.span, kRows = Fed::feed().patch.rows;
  static constexpr int kCount = Fed::feed().patch.planes * kRows * kSpan;

  static constexpr int kValuesPerLoad = Fed::feed().access.channel_vector, kLoads = kValues / kValuesPerLoad;
  static constexpr int kLoadBytes = kValuesPerLoad * sizeof(T), kLoadWords = ceil_div(kLoadBytes, 4);

  struct Held {
    Vector<u32, kLoadWords> loads[kLoads];

    HALOCONV_DEVICE u32 operator[](int i) const {
      return i < kLoads * kLoadWords ? operand_bits<T>(loads[i / kLoadWords].at[i % kLoadWords]) : 0;
    }
  };

  HALOCONV_DEVICE static void fetch(Held& held, const char* sample, const Image& image, const Corner& at, u32 number) {
    constexpr Feed feed = Fed::feed();
    const int plane = at.plane + int(number / (kSpan * kRows)) * feed.patch.plane_step;
    const int row = at.row + int(number / kSpan % kRows) * feed.patch.row_step;
    const int first = at.column + int(number % kSpan) * feed.patch.column_step;
    const int columns = number < kCount && image.holds(plane, row) ? image.columns : 0;
    const char* line = sample + image.offset(at.channel, plane, row, 0);
#pragma unroll
    for (int i = 0; i < kValues; i += kValuesPerLoad) {
      const int column = first + i / kChannels * feed.access.stem_dilation;
      const char* pixel = line + u64(u32(column)) * image.column_bytes;
      const u32 channel_bytes = feed.access.channels_fastest ? sizeof(T) : image.channel_bytes;
      held.loads[i / kValuesPerLoad] =
          ptx::load_input_if<kLoadBytes>(within(column, columns), pixel + u64(channel_bytes) * (i % kChannels));
    }
  }

  HALOCONV_DEVICE static void store(const Held& held, u32 to, u32 number) {
    constexpr Patch patch = Fed::feed().patch;
    const u32 pixel = patch.offset(0, 0, number / kSpan, number % kSpan);
#pragma unroll
    for (int piece = 0; piece < patch.pixel_bytes / 16; ++piece) {
      Words4 words;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int word = 4 * piece + i;
        words.at[i] = kLoadBytes == 2 ? held[2 * word] | held[2 * word + 1] << 16 : held[word];
      }
      ptx::store_shared(to + patch.swizzled(pixel + 16 * piece), words);
    }
  }
};

template <class T, class Fed, int Threads>
using Stem = ThroughRegisters<StemTasks<T, Fed>, Fed::feed().access.batch, Threads>;

}  // namespace haloconv::kernels::loaders
