#pragma once

#include "grouped/tile.cuh"

// Movers carry a tile between a tensor and shared memory, the planes of one step at each call. A read has two halves,
// so that arithmetic can come between: `start_read`, and `finish_read` before the barrier that publishes the planes.
// A thread makes `Slots` accesses to each plane. Their offsets are worked out once a unit and kept in shared memory,
// which spares both instructions and registers. The moves have no branches, so that their latencies overlap.
namespace haloconv::kernels::grouped {

// Follows the march through a tensor. T is const for reading.
template <class T>
struct Cursor {
  const Window& window;
  T* at;
  int plane;

  template <class Fold>
  HALOCONV_DEVICE Cursor(const Tile<Fold>& tile, T* tensor)
      : window(tile.window), at(tensor + tile.corner.offset_in(window)), plane(tile.corner.at[kMarch]) {}
  HALOCONV_DEVICE bool has(int index) const { return within(plane + index * window.plane_step, window.sizes[kMarch]); }
  HALOCONV_DEVICE void advance() {
    at += window.step_stride;
    plane += window.cell_steps[kMarch];
  }
};

// For adjacent channels, in pieces of `Bytes`. Reading needs sm_80, and the caller commits and awaits the copies.
template <class T, int Threads, int Planes, int Bytes, int Slots>
class AlongChannels {
 public:
  static constexpr bool kCopiesAsync = true;

  // A thread keeps to one piece of every `pixel_step`th pixel.
  template <class Fold>
  HALOCONV_DEVICE AlongChannels(const Tile<Fold>& tile, T* tensor) : w_(tile.window), cursor_(tile, tensor) {
    int chunk = ptx::thread_index();
    const int piece = take_digit(chunk, w_.pieces), first_pixel = take_digit(chunk, w_.pixel_step);
    const u32 byte = chunk * kChunkBytes + piece * Bytes;
    const int end = chunk < (Fold::kAlongRows ? w_.chunks : 1) ? w_.vectors.value : 0;
    const int channel = Fold::channel(byte / sizeof(T));
    cursor_.at += channel * w_.channel_stride;
    table_ = tile.shared + w_.table + ptx::thread_index() * 16;
    shared_ = tile.shared + w_.buffers + byte / kChunkBytes * w_.chunk_bytes + byte % kChunkBytes +
              first_pixel * w_.pixel_bytes;
#pragma unroll 2
    for (int slot = 0; slot < round_up(Slots, 4); ++slot) {
      const int pixel = first_pixel + slot * w_.pixel_step.value;
      const int offset = pixel >= end              ? kNoPiece
                         : channel < tile.channels ? tile.offset_of(pixel, Fold::pixel(byte / sizeof(T)))
                                                   : kOutside;
      ptx::store_shared(entries(slot >> 2) + (slot & 3) * 4, offset);
    }
  }

  HALOCONV_DEVICE void start_read(u32 buffer) {
    for_pieces(buffer, [](T* global, u32 shared, bool exists, bool inside) {
      if (exists) ptx::copy_async<Bytes>(shared, global, inside);
    });
  }
  HALOCONV_DEVICE void finish_read(u32) const {}

  HALOCONV_DEVICE void write(u32 buffer) {
    for_pieces(buffer, [](T* global, u32 shared, bool, bool inside) {
      using Piece = Vector<u32, Bytes / 4>;
      ptx::store_global_if(inside, global, inside ? ptx::load_shared<Piece>(shared) : Piece{});
    });
  }

 private:
  static constexpr int kNoPiece = -2;

  HALOCONV_DEVICE u32 entries(int four) const { return table_ + four * Threads * 16; }

  template <class Move>
  HALOCONV_DEVICE void for_pieces(u32 buffer, Move move) {
    Vector<int, 4> offsets[ceil_div(Slots, 4)];
#pragma unroll
    for (int i = 0; i < ceil_div(Slots, 4); ++i) offsets[i] = ptx::load_shared<Vector<int, 4>>(entries(i));
#pragma unroll
    for (int index = 0; index < Planes; ++index) {
      if (Slots > 1 && offsets[0].at[0] == kNoPiece) break;  // A thread that is left over.
      T* plane = cursor_.at + index * w_.plane_step * w_.strides[kMarch];
      const u32 shared = buffer + shared_ + index * w_.plane_bytes;
#pragma unroll
      for (int slot = 0; slot < Slots; ++slot) {
        const int offset = offsets[slot / 4].at[slot % 4];
        move(plane + offset, shared + slot * w_.slot_bytes, slot + 1 < Slots || offset != kNoPiece,
             cursor_.has(index) && offset >= 0);
      }
    }
    cursor_.advance();
  }

  const Window& w_;
  Cursor<T> cursor_;
  u32 table_, shared_;
};

// For any strides, and best for adjacent pixels. A thread transposes blocks of one chunk by `Pixels` pixels in its
// registers; its slots count over all planes. Several pixels need a 16-bit type, and rows that are aligned to them.
template <class T, int Threads, int Planes, int Pixels, int Slots>
class AlongPixels {
 public:
  static constexpr bool kCopiesAsync = false;

  HALOCONV_DEVICE AlongPixels(const Tile<Fold<1, false>>& tile, T* tensor)
      : w_(tile.window),
        cursor_(tile, tensor),
        table_(tile.shared + w_.table + ptx::thread_index() * 8),
        buffers_(tile.shared + w_.buffers) {
#pragma unroll 1
    for (int slot = 0; slot < Slots; ++slot) {
      int rest = slot * Threads + ptx::thread_index();
      const int pixel = take_digit(rest, w_.vectors) * Pixels, index = rest % Planes, chunk = rest / Planes;
      const int offset = tile.offset_of(pixel), channel = chunk * kChunk<T>;
      const int channels = offset < 0 ? 0 : greater(lesser(tile.channels - channel, kChunk<T>), 0);
      const int shared = chunk * w_.chunk_bytes + (index * w_.pixels + pixel) * kChunkBytes;
      const i64 global = offset + channel * w_.channel_stride + index * w_.plane_step * w_.strides[kMarch];
      const int packed = chunk < w_.chunks ? shared << 8 | index << 4 | channels : kNoBlock;
      ptx::store_shared(entry_address(slot), Entry{u32(global), packed});
    }
  }

  HALOCONV_DEVICE void start_read(u32) {
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) {
      const auto entry = ptx::load_shared<Entry>(entry_address(slot));
      const int channels = channels_of(entry);
      T* from = cursor_.at + entry.global;
#pragma unroll
      for (int c = 0; c < kChunk<T>; ++c) {
        held_[slot][c] = ptx::load_input_if<Pixels * sizeof(T)>(c < channels, from + c * w_.channel_stride);
      }
    }
    cursor_.advance();
  }

  HALOCONV_DEVICE void finish_read(u32 buffer) const {
    Entry entries[Slots];
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) entries[slot] = ptx::load_shared<Entry>(entry_address(slot));
#pragma unroll
    for (int i = 0; i < Slots * Pixels; ++i) {
      const int slot = i / Pixels, pixel = i % Pixels;
      const auto& runs = held_[slot];
      Words4 chunk;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        if constexpr (kHalves) {
          chunk.at[word] = halves(runs[2 * word].at[0], runs[2 * word + 1].at[0], pixel);
        } else {
          chunk.at[word] = runs[word / kWords].at[word % kWords];
        }
      }
      if (slot + 1 < Slots || entries[slot].packed != kNoBlock) {
        ptx::store_shared(buffers_ + buffer + entries[slot].shared() + pixel * kChunkBytes, chunk);
      }
    }
  }

  HALOCONV_DEVICE void write(u32 buffer) {
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) {
      const auto entry = ptx::load_shared<Entry>(entry_address(slot));
      const int channels = channels_of(entry);
      Words4 chunks[Pixels];
#pragma unroll
      for (int i = 0; i < Pixels; ++i)
        chunks[i] = ptx::load_shared<Words4>(buffers_ + buffer + entry.shared() + i * kChunkBytes);
#pragma unroll
      for (int c = 0; c < kChunk<T>; ++c) {
        ptx::store_global_if(c < channels, cursor_.at + entry.global + c * w_.channel_stride, run_of(chunks, c));
      }
    }
    cursor_.advance();
  }

 private:
  static constexpr bool kHalves = sizeof(T) == 2;
  static constexpr int kWords = ceil_div(Pixels * int(sizeof(T)), 4), kNoBlock = 0xf0;
  using Run = Vector<u32, kWords>;  // The pixels of one channel. A lone 16-bit value gets a register of its own.

  struct alignas(8) Entry {
    u32 global;
    int packed;  // From the top: the offset in a buffer, the plane's index, and how many channels exist.
    HALOCONV_DEVICE int shared() const { return packed >> 8; }
  };
  HALOCONV_DEVICE u32 entry_address(int slot) const { return table_ + slot * Threads * 8; }
  HALOCONV_DEVICE int channels_of(const Entry& entry) const {
    return cursor_.has(Planes > 1 ? entry.packed >> 4 & 15 : 0) ? entry.packed & 15 : 0;
  }

  // The low or the high halves of two words.
  HALOCONV_DEVICE static u32 halves(u32 first, u32 second, int half) {
    return ptx::permute_bytes(first, second, half == 0 ? 0x5410 : 0x7632);
  }
  HALOCONV_DEVICE static auto run_of(const Words4 (&chunks)[Pixels], int c) {
    if constexpr (kHalves && Pixels == 1) {
      return T{u16(chunks[0].at[c / 2] >> c % 2 * 16)};
    } else if constexpr (kHalves) {
      return Run{{halves(chunks[0].at[c / 2], chunks[1].at[c / 2], c % 2)}};
    } else if constexpr (kWords == 1) {
      return Run{{chunks[0].at[c]}};
    } else {
      return Run{{chunks[0].at[2 * c], chunks[0].at[2 * c + 1]}};
    }
  }

  const Window& w_;
  Cursor<T> cursor_;
  u32 table_, buffers_;
  Run held_[Slots][kChunk<T>];
};

// `Bytes` is 0 where accesses run along pixels.
template <class T, int Threads, int Planes, int Bytes, int Pixels, int Slots>
using Mover =
    If<Bytes != 0, AlongChannels<T, Threads, Planes, Bytes, Slots>, AlongPixels<T, Threads, Planes, Pixels, Slots>>;

}  // namespace haloconv::kernels::grouped
