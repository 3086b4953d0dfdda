#pragma once

#include "grouped/tile.cuh"

// Movers carry a tile between a tensor and shared memory, the planes of one step at each call. A read has two halves,
// so that arithmetic can come between: `start_read`, and `finish_read` before the barrier that publishes the planes.
// Offsets within a step are worked out once a unit and kept in a table in shared memory, which spares both
// instructions and registers. A barrier must come between making a mover and using it.
namespace haloconv::kernels::grouped {

// Follows the march through a tensor. T is const for reading.
template <class T>
struct Cursor {
  const Window& window;
  T* at;
  int plane;

  template <class Fold>
  HALOCONV_DEVICE Cursor(const Tile<Fold>& tile, T* tensor)
      : window(tile.window), at(tensor + tile.start_of(tile.first_plane)), plane(tile.first_plane) {}
  HALOCONV_DEVICE bool has(int index) const { return within(plane + index * window.plane_step, window.sizes[kMarch]); }
  HALOCONV_DEVICE void advance() {
    at += window.step_stride;
    plane += window.cell_steps[kMarch];
  }
};

// For adjacent channels, in pieces of `Bytes`. Reading needs sm_80, and the caller commits and awaits the copies.
template <class T, int Threads, int Planes, int Bytes>
class AlongChannels {
 public:
  static constexpr bool kCopiesAsync = true;

  // A thread keeps to one piece of every `pixel_step`th pixel.
  template <class Fold>
  HALOCONV_DEVICE AlongChannels(const Tile<Fold>& tile, T* tensor) : w_(tile.window), cursor_(tile, tensor) {
#pragma unroll 1
    for (int pixel = ptx::thread_index(); pixel < w_.pixels; pixel += Threads) {
      ptx::store_shared(table() + 4 * pixel, tile.offset_of(pixel));
    }
    int chunk = ptx::thread_index();
    const int piece = take_digit(chunk, w_.pieces);
    first_pixel_ = take_digit(chunk, w_.pixel_step);
    const u32 byte = chunk * kChunkBytes + piece * Bytes;
    if (chunk >= (Fold::kPixels > 1 ? w_.chunks : 1)) first_pixel_ = w_.pixels;
    has_channel_ = int(byte / sizeof(T)) < tile.channels;
    cursor_.at += Fold::offset(w_, byte / sizeof(T));
    shared_offset_ = byte / kChunkBytes * w_.chunk_bytes + byte % kChunkBytes + first_pixel_ * kChunkBytes;
  }

  HALOCONV_DEVICE void start_read(u32 buffer) {
    for_pieces(buffer, [](T* global, u32 shared, bool inside) { ptx::copy_async<Bytes>(shared, global, inside); });
  }
  HALOCONV_DEVICE void finish_read(u32) const {}

  HALOCONV_DEVICE void write(u32 buffer) {
    for_pieces(buffer, [](T* global, u32 shared, bool inside) {
      const auto piece = ptx::load_shared<Vector<u32, Bytes / 4>>(shared);
      if (inside) ptx::store_global(global, piece);
    });
  }

 private:
  HALOCONV_DEVICE u32 table() const { return ptx::shared_base() + w_.table; }

  template <class Move>
  HALOCONV_DEVICE void for_pieces(u32 buffer, Move move) {
    u32 entry = table() + 4 * first_pixel_, shared = buffer + shared_offset_;
    int offset = ptx::load_shared<int>(entry);
#pragma unroll 1
    while (entry < table() + 4 * w_.pixels) {
      entry += 4 * w_.pixel_step.value;
      const int next = ptx::load_shared<int>(entry);  // Early, for its latency. The table has room past its end.
#pragma unroll
      for (int index = 0; index < Planes; ++index) {
        move(cursor_.at + index * w_.plane_step * w_.strides[kMarch] + offset, shared + index * w_.pixels * kChunkBytes,
             has_channel_ && cursor_.has(index) && offset >= 0);
      }
      offset = next;
      shared += w_.pixel_step.value * kChunkBytes;
    }
    cursor_.advance();
  }

  const Window& w_;
  Cursor<T> cursor_;
  int first_pixel_, shared_offset_;
  bool has_channel_;
};

// For any strides, and best for adjacent pixels. A thread transposes blocks of one chunk by `Pixels` pixels in its
// registers, and reads `Slots` of them a step. Several pixels need a 16-bit type, and rows that are aligned to them.
template <class T, int Threads, int Planes, int Pixels, int Slots>
class AlongPixels {
 public:
  static constexpr bool kCopiesAsync = false;

  HALOCONV_DEVICE AlongPixels(const Tile<Fold<1>>& tile, T* tensor) : w_(tile.window), cursor_(tile, tensor) {
#pragma unroll 1
    for (int number = ptx::thread_index(); number < w_.blocks; number += Threads) {
      int rest = number;
      const int pixel = take_digit(rest, w_.vectors) * Pixels, index = rest % Planes, chunk = rest / Planes;
      const int offset = tile.offset_of(pixel), channel = chunk * kChunk<T>;
      const int channels = offset < 0 ? 0 : greater(lesser(tile.channels - channel, kChunk<T>), 0);
      const u32 shared = chunk * w_.chunk_bytes + (index * w_.pixels + pixel) * kChunkBytes;
      const i64 global = offset + channel * w_.channel_stride + index * w_.plane_step * w_.strides[kMarch];
      ptx::store_shared(entry_address(number), Entry{u32(global), shared << 8 | index << 4 | channels});
    }
  }

  HALOCONV_DEVICE void start_read(u32) {
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) {
      if (slot * Threads + ptx::thread_index() >= w_.blocks) break;
      const auto entry = ptx::load_shared<Entry>(entry_address(slot * Threads + ptx::thread_index()));
      const int channels = channels_of(entry);
      T* from = cursor_.at + entry.global;
#pragma unroll
      for (int c = 0; c < kChunk<T>; ++c, from += w_.channel_stride) {
        if constexpr (kHalves && Pixels == 1) {
          held_[slot][c].at[0] = c < channels ? ptx::load_input<u16>(from) : 0;
        } else {
          held_[slot][c] = c < channels ? ptx::load_input<Run>(from) : Run{};
        }
      }
    }
    cursor_.advance();
  }

  HALOCONV_DEVICE void finish_read(u32 buffer) const {
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) {
      if (slot * Threads + ptx::thread_index() >= w_.blocks) break;
      const u32 to = buffer + ptx::load_shared<Entry>(entry_address(slot * Threads + ptx::thread_index())).shared();
      const auto& runs = held_[slot];
#pragma unroll
      for (int pixel = 0; pixel < Pixels; ++pixel) {
        Words4 chunk;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if constexpr (kHalves) {
            chunk.at[i] = halves(runs[2 * i].at[pixel / 2], runs[2 * i + 1].at[pixel / 2], pixel % 2);
          } else {
            chunk.at[i] = runs[i / kWords].at[i % kWords];
          }
        }
        ptx::store_shared(to + pixel * kChunkBytes, chunk);
      }
    }
  }

  HALOCONV_DEVICE void write(u32 buffer) {
#pragma unroll 1
    for (int number = ptx::thread_index(); number < w_.blocks; number += Threads) {
      const auto entry = ptx::load_shared<Entry>(entry_address(number));
      const int channels = channels_of(entry);
      Words4 chunks[Pixels];
#pragma unroll
      for (int i = 0; i < Pixels; ++i) chunks[i] = ptx::load_shared<Words4>(buffer + entry.shared() + i * kChunkBytes);
      T* to = cursor_.at + entry.global;
#pragma unroll
      for (int c = 0; c < kChunk<T>; ++c, to += w_.channel_stride) {
        if constexpr (kHalves && Pixels == 1) {
          if (c < channels) ptx::store_global(to, u16(chunks[0].at[c / 2] >> c % 2 * 16));
        } else {
          Run run;
#pragma unroll
          for (int i = 0; i < kWords; ++i) {
            if constexpr (kHalves) {
              run.at[i] = halves(chunks[2 * i].at[c / 2], chunks[2 * i + 1].at[c / 2], c % 2);
            } else {
              run.at[i] = chunks[0].at[c * kWords + i];
            }
          }
          if (c < channels) ptx::store_global(to, run);
        }
      }
    }
    cursor_.advance();
  }

 private:
  static constexpr bool kHalves = sizeof(T) == 2;
  static constexpr int kWords = ceil_div(Pixels * int(sizeof(T)), 4);
  using Run = Vector<u32, kWords>;  // The pixels of one channel. A lone 16-bit value gets a register of its own.

  struct alignas(8) Entry {
    u32 global;
    u32 packed;  // From the top: the offset in a buffer, the plane's index, and how many channels exist.
    HALOCONV_DEVICE u32 shared() const { return packed >> 8; }
  };
  HALOCONV_DEVICE u32 entry_address(int number) const { return ptx::shared_base() + w_.table + 8 * number; }
  HALOCONV_DEVICE int channels_of(const Entry& entry) const {
    return cursor_.has(Planes > 1 ? entry.packed >> 4 & 15 : 0) ? entry.packed & 15 : 0;
  }

  // The low or the high halves of two words.
  HALOCONV_DEVICE static u32 halves(u32 first, u32 second, int half) {
    return ptx::permute_bytes(first, second, half == 0 ? 0x5410 : 0x7632);
  }

  const Window& w_;
  Cursor<T> cursor_;
  Run held_[Slots][kChunk<T>];
};

// `Bytes` is 0 where accesses run along pixels.
template <class T, int Threads, int Planes, int Bytes, int Pixels, int Slots>
using Mover = If<Bytes != 0, AlongChannels<T, Threads, Planes, Bytes>, AlongPixels<T, Threads, Planes, Pixels, Slots>>;

}  // namespace haloconv::kernels::grouped
