#pragma once

#include "loaders/through_registers.cuh"

namespace haloconv::kernels::loaders {

// For any strides, alignment and channel count. A task is a few 16-byte pieces of channels for one pixel, or for two
// neighbours in a channels-first row, which it transposes in registers.
template <class T, class Fed>
struct GatherTasks {
  static constexpr int kPixels = Fed::feed().access.pixel_vector, kPieces = Fed::feed().access.pieces;
  static constexpr int kChannels = kPieces * 16 / sizeof(T);
  static constexpr int kChannelsPerLoad = Fed::feed().access.channel_vector;
  static constexpr int kLoads = kChannels / kChannelsPerLoad;
  static constexpr int kLoadBytes = kPixels * kChannelsPerLoad * sizeof(T), kLoadWords = ceil_div(kLoadBytes, 4);
  static constexpr u32 kBandsPerChunk = Fed::feed().patch.pixel_bytes / 16 / kPieces;
  static constexpr u32 kBands = Fed::feed().patch.chunks * kBandsPerChunk;
  static constexpr u32 kRuns = ceil_div(Fed::feed().patch.span + Fed::feed().access.lead, kPixels);
  static constexpr u32 kRows = Fed::feed().patch.rows, kPlanes = Fed::feed().patch.planes;
  static constexpr u32 kPlaces = kPlanes * kRows * kRuns;
  static constexpr int kCount = kBands * kPlaces;

  struct Held {
    Vector<u32, kLoadWords> loads[kLoads];
  };

  struct Task {
    u32 band;  // Of kChannels channels.
    int plane, row, column;

    HALOCONV_DEVICE explicit Task(u32 number) {
      constexpr Access access = Fed::feed().access;
      const u32 place = access.channels_fastest ? number / kBands : number % kPlaces;
      band = access.channels_fastest ? number % kBands : number / kPlaces;
      plane = kPlanes == 1 ? 0 : place / (kRuns * kRows);
      row = kPlanes == 1 ? place / kRuns : place / kRuns % kRows;
      column = int(place % kRuns) * kPixels - access.lead;
    }
  };

  HALOCONV_DEVICE static void fetch(Held& held, const char* sample, const Image& image, const Corner& at, int number) {
    constexpr Feed feed = Fed::feed();
    const Task task(number);
    const int channel = at.channel + task.band * kChannels;
    const int plane = at.plane + task.plane * feed.patch.plane_step;
    const int row = feed.assembly.height.stored_at(at.row + task.row * feed.patch.row_step, image.rows, at.in_second);
    const int column =
        feed.assembly.width.stored_at(at.column + task.column * feed.patch.column_step, image.columns, at.in_second);
    const bool inside = (number < kCount) & image.holds(plane, row) & within(column, image.columns);
    const int channels = inside ? at.channel_end - channel : 0;
    const u32 step = feed.access.channels_fastest ? kLoadBytes : image.channel_bytes;
    const char* from = sample + image.offset(channel, plane, row, column);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const bool wanted = feed.access.ragged ? i * kChannelsPerLoad < channels : inside;
      held.loads[i] = ptx::load_input_if<kLoadBytes>(wanted, from + u64(step) * i);
    }
  }

  HALOCONV_DEVICE static Words4 piece_of(const Held& held, int piece, int pixel) {
    Words4 words;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int word = 4 * piece + i;
      if constexpr (kChannelsPerLoad * sizeof(T) == 2) {
        words.at[i] =
            ptx::permute_bytes(held.loads[2 * word].at[0], held.loads[2 * word + 1].at[0], pixel ? 0x7632 : 0x5410);
      } else {
        words.at[i] = operand_bits<T>(held.loads[word / kLoadWords].at[word % kLoadWords]);
      }
    }
    return words;
  }

  HALOCONV_DEVICE static void store(const Held& held, u32 to, int number) {
    constexpr Patch patch = Fed::feed().patch;
    constexpr bool kOverhangs = kRuns * kPixels > patch.span;
    const Task task(number);
    // Pairs four threads apart share their banks, unless one of them starts with its second pixel.
    const int first = kPixels == 2 && patch.parts == 1 ? number >> 2 & 1 : 0;
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      const int column = task.column + (i ^ first);
      if (kOverhangs && !within(column, patch.span)) continue;
      const u32 offset = patch.swizzled(patch.offset(task.band / kBandsPerChunk, task.plane, task.row, column) +
                                        task.band % kBandsPerChunk * kPieces * 16);
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        ptx::store_shared(to + (offset ^ 16 * piece), piece_of(held, piece, i ^ first));
      }
    }
  }
};

template <class T, class Fed, int Threads>
using Gather = ThroughRegisters<GatherTasks<T, Fed>, Fed::feed().access.batch, Threads>;

}  // namespace haloconv::kernels::loaders
