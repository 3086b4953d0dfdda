#pragma once

#include "common/divisor.cuh"
#include "mma/params.h"

namespace haloconv::kernels::mma {

struct Point {
  int at[kAxes];
};

HALOCONV_DEVICE Point point_in(const Tile& tile, int pixel) {
  Point point;
#pragma unroll
  for (int axis = kWidth; axis > 0; --axis) point.at[axis] = take_digit(pixel, tile.axes[axis].size);
  point.at[0] = pixel;
  return point;
}

// Where in a patch the pixel's first tap lies.
HALOCONV_DEVICE int offset_in_patch(const Tile& tile, const Point& point) {
  int offset = 0;
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) offset += point.at[axis] * tile.axes[axis].hop;
  return offset;
}

// Where a patch lies, and which part of it is in the image. Adding `low` to a code carries into the guard of each
// coordinate that has reached the image, and adding `high` into that of each one that has left it.
struct alignas(16) Window {
  i64 offset;
  u32 low, high;

  HALOCONV_DEVICE bool holds(u32 code, u32 guards) const { return ((~(code + low) | (code + high)) & guards) == 0; }
  // The bytes from the patch's start to its corner, kept above the guards.
  HALOCONV_DEVICE u32 lead() const { return low >> kOffsetShift; }
};

// Brings patches into stages. What lies outside the image or past the last channel becomes zero.
template <class T, int How, int Threads, int Registers>
class PatchLoad {
  static constexpr int kChannels = kPieceBytes / sizeof(T), kPixels = How == kPairs ? 2 : 1;
  static constexpr int kWords = task_registers(How, sizeof(T)), kTasks = Registers / kWords;

 public:
  static constexpr bool kInBackground = How == kAsync;
  struct Held {
    u32 words[kTasks][kWords], to[kTasks];
  };

  // Each entry's offset in the image and its code are the same for all patches, so a block works them out once.
  HALOCONV_DEVICE static void write_table(const Patch& patch) {
#pragma unroll 1
    for (int entry = ptx::thread_index(); entry < patch.entries; entry += Threads) {
      Words2 line{};
      int rest = entry;
#pragma unroll
      for (int axis = kWidth; axis >= 0; --axis) {
        const Patch::Axis& a = patch.axes[axis];
        const u32 index = take_digit(rest, a.entries) * (axis == kWidth ? kPixels : 1);
        line.at[0] += index * (a.step.value * u32(a.bytes));
        line.at[1] += index * ((1u << a.field) + (u32(a.slots) * kPieceBytes << kOffsetShift));
      }
      ptx::store_shared(ptx::shared_base() + patch.table + 8 * entry, line);
    }
  }

  HALOCONV_DEVICE static Window window_at(const Patch& patch, Point corner, int channel) {
    const int lead = corner.at[kWidth] & (kPixels - 1);  // Pairs start at even columns.
    corner.at[kWidth] -= lead;
    Window window{channel * patch.channel_bytes, u32(lead) * kPieceBytes << kOffsetShift, 0};
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      const Patch::Axis& a = patch.axes[axis];
      const auto carry_from = [&](int edge) {
        const int index = divide(greater(edge - corner.at[axis], 0) + a.step.value - 1, a.step);
        return u32(greater(a.room - index, 0)) << a.field;
      };
      window.offset += corner.at[axis] * a.bytes;
      window.low += carry_from(0);
      window.high += carry_from(a.size);
    }
    return window;
  }

  // A thread keeps to one piece of every few entries.
  HALOCONV_DEVICE PatchLoad(const Patch& patch, const void* image) : patch_(patch) {
    int rest = ptx::thread_index();
    const int digit = take_digit(rest, patch.pieces_fastest ? patch.pieces : patch.lanes);
    const int piece = patch.pieces_fastest ? digit : rest, lane = patch.pieces_fastest ? rest : digit;
    const bool busy = piece < patch.pieces.value && lane < patch.lanes.value;
    tasks_ = ptx::here(busy ? divide(patch.entries - lane + patch.lanes.value - 1, patch.lanes) : 0);
    line_ = ptx::here(ptx::shared_base() + patch.table + 8 * lane);
    first_channel_ = ptx::here(piece * kChannels);
    place_ = ptx::here(patch.offset + piece * patch.piece_bytes);
    image_ = pinned(static_cast<const char*>(image) + first_channel_ * patch.channel_bytes);
  }

  // `channels` counts from the window's first to the group's end.
  HALOCONV_DEVICE PatchLoad& aim(const Window& window, int channels, u32 stage) {
    window_ = window;
    channels_ = channels - first_channel_;
    window_.low = ptx::here(channels_ > 0 ? window.low : 0);
    from_ = pinned(image_ + window.offset);
    to_ = ptx::here(stage + place_);
    return *this;
  }

  // The table is read in batches, because a read waits for every copy before it to be under way.
  HALOCONV_DEVICE void start() const {
#pragma unroll 1
    for (int first = 0; first < tasks_; first += kCopyBatch) {
      Words2 lines[kCopyBatch];
#pragma unroll
      for (int i = 0; i < kCopyBatch; ++i) lines[i] = line_of(first, i);
#pragma unroll
      for (int i = 0; i < kCopyBatch; ++i) {
        const char* const from = pinned(from_ + lines[i].at[0]);
        const u32 to = ptx::here(place_of(lines[i]));
        if (i < tasks_ - first) ptx::copy_async<kPieceBytes>(to, from, is_inside(lines[i]));
      }
    }
  }

  HALOCONV_DEVICE int rounds() const { return patch_.rounds; }

  HALOCONV_DEVICE Held fetch(int round) const {
    Held held;
#pragma unroll
    for (int task = 0; task < kTasks; ++task) {
      const Words2 line = line_of(round * kTasks, task);
      const bool exists = task < tasks_ - round * kTasks;
      const int channels = exists & is_inside(line) ? channels_ : 0;
      held.to[task] = exists ? place_of(line) : 0;
      const char* from = from_ + line.at[0];
      if constexpr (How == kPieces) {
        const Words4 piece = ptx::load_input_if<kPieceBytes>(channels > 0, from);
#pragma unroll
        for (int i = 0; i < 4; ++i) held.words[task][i] = piece.at[i];
      } else {
#pragma unroll
        for (int i = 0; i < kChannels; ++i, from += patch_.channel_bytes) {
          held.words[task][i] = ptx::load_input_if<kPixels * sizeof(T)>(i < channels, from).at[0];
        }
      }
    }
    return held;
  }

  HALOCONV_DEVICE void put(const Held& held) const {
#pragma unroll
    for (int task = 0; task < kTasks; ++task) {
#pragma unroll
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        Words4 piece;
#pragma unroll
        for (int i = 0; i < 4; ++i) piece.at[i] = word_of(held.words[task], pixel, i);
        if (held.to[task] != 0) ptx::store_shared(held.to[task] + pixel * kPieceBytes, piece);
      }
    }
  }

 private:
  HALOCONV_DEVICE static u32 word_of(const u32 (&words)[kWords], int pixel, int i) {
    if constexpr (kSame<T, tf32>) {
      return ptx::round_to_tf32(ptx::float_of(words[i]));
    } else if constexpr (How == kPieces) {
      return words[i];
    } else if constexpr (sizeof(T) == 1) {
      return words[4 * i] | words[4 * i + 1] << 8 | words[4 * i + 2] << 16 | words[4 * i + 3] << 24;
    } else {
      return ptx::permute_bytes(words[2 * i], words[2 * i + 1], pixel == 0 ? 0x5410 : 0x7632);
    }
  }
  // It may lie past the table's end, where the host leaves room.
  HALOCONV_DEVICE Words2 line_of(int first, int task) const {
    const u32 stride = 8 * patch_.lanes.value;
    return ptx::load_shared<Words2>(line_ + first * stride + task * stride);
  }
  HALOCONV_DEVICE bool is_inside(const Words2& line) const { return window_.holds(line.at[1], patch_.guards); }
  HALOCONV_DEVICE u32 place_of(const Words2& line) const { return to_ + (line.at[1] >> kOffsetShift); }

  const Patch& patch_;
  const char* image_;
  int tasks_, line_, first_channel_, place_;
  Window window_;
  const char* from_;
  u32 to_;
  int channels_;
};

}  // namespace haloconv::kernels::mma
