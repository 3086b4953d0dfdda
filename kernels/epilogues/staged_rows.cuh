#pragma once

#include "common/entry.cuh"
#include "epilogues/store.h"
#include "loaders/patch.h"

namespace haloconv::kernels::epilogues {

// For channels-first rows that start anywhere in a sector. From the accumulators, a store would write eight pixels of
// each of four channels, and L2 is slow to merge such parts of sectors. Here a warpgroup passes its results through
// shared memory, a few channels at a time, and only the two ends of a row are parts.
// Beside what Store needs, `Tile` says which rows a warpgroup holds:
//   kRows rows of kRowPixels;  row_start(row), in the tile;  place_in_rows(thread, line).
// T is an element in the form that is stored.
template <class T, class Tile>
struct StagedRows {
  static constexpr int kChannels = Tile::stores().staged_channels;

  const Tile& tile;
  u32 staging;  // Of all warpgroups.
  u32 thread;

  HALOCONV_DEVICE void put(int line, int column, int value, T result) const {
    const int channel = channel_of_value(value % (kChannels / 4), thread % 4, 1);
    ptx::store_shared(mine() + channel * kPitch + (tile.place_in_rows(thread, line) + column) * kBytes, result);
  }

  // Stores what was put, as the channels from `first_channel` on.
  HALOCONV_DEVICE void flush(char* sample, const Image& image, const Corner& at, int first_channel) const {
    // With few rows, several warps share the channels of each.
    constexpr u32 kShares = Tile::kRows % 4 == 0 ? 1 : Tile::kRows % 2 == 0 ? 2 : 4, kShare = kChannels / kShares;
    sync();
#pragma unroll 1
    for (u32 turn = 0; turn < Tile::kRows * kShares / 4; ++turn) {
      const u32 item = 4 * turn + thread / 32 % 4;
      const int number = item / kShares, share = item % kShares * kShare, channel = first_channel + share;
      const auto start = tile.row_start(number);
      const int plane = at.plane + start.plane, row = at.row + start.row, column = at.column + start.column;
      const int pixels = image.holds(plane, row) ? image.columns - column : 0;
      const u32 from = mine() + share * kPitch + number * Tile::kRowPixels * kBytes;
      char* to = sample + image.offset(channel, plane, row, column);
#pragma unroll
      for (int i = 0; i < kShare; ++i, to += image.channel_bytes)
        copy_row(from + i * kPitch, to, pixels, !Tile::stores().ragged || channel + i < at.channel_end);
    }
    sync();
  }

 private:
  static constexpr int kBytes = sizeof(T), kPitch = staged_channel_bytes(Tile::kRows * Tile::kRowPixels, kBytes);
  static constexpr int kFirstBarrier = 8;  // The loaders' teams have those before it.

  HALOCONV_DEVICE u32 mine() const { return staging + thread / 128 * kChannels * kPitch; }
  HALOCONV_DEVICE void sync() const { ptx::sync_named(kFirstBarrier + thread / 128, 128); }

  // Each store starts at a multiple of 32 pixels in memory. The lanes that the first one leaves take the row's end.
  HALOCONV_DEVICE void copy_row(u32 from, char* to, int pixels, bool exists) const {
    constexpr int kStores = Tile::kRowPixels / 32;
    const int first = int(thread % 32) - (kStores > 1 ? int(u32(reinterpret_cast<u64>(to)) / kBytes % 32) : 0);
    const int wrapped = first < 0 ? first + Tile::kRowPixels : first;
    T results[kStores];
#pragma unroll
    for (int i = 0; i < kStores; ++i)
      results[i] = ptx::load_shared<T>(from + (i == 0 ? wrapped : first + 32 * i) * kBytes);
    ptx::store_global_if(exists & (wrapped < pixels), reinterpret_cast<T*>(to) + wrapped, results[0]);
    T* const rest = reinterpret_cast<T*>(to) + first;
#pragma unroll
    for (int i = 1; i < kStores; ++i)
      ptx::store_global_if(exists & (first < pixels - 32 * i), rest + 32 * i, results[i]);
  }
};

}  // namespace haloconv::kernels::epilogues
