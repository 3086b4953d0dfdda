#pragma once

#include "common/divisor.cuh"
#include "mma/params.h"

namespace haloconv::kernels::mma {

constexpr int kCopyBatch = 5;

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

// The part of a patch that lies in the image. Adding `low` to a code carries into the guard of each coordinate that
// has reached the image, and adding `high` into that of each one that has left it: four axes are tested at once.
struct Bounds {
  u32 low = 0, high = 0;

  Bounds() = default;
  HALOCONV_DEVICE Bounds(const Patch& patch, const Point& corner) {
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      const Patch::Axis& a = patch.axes[axis];
      const auto carry_from = [&](int edge) {
        const int index = divide(greater(edge - corner.at[axis], 0) + a.step.value - 1, a.step);
        return u32(greater(a.room - index, 0)) << a.field;
      };
      low += carry_from(0);
      high += carry_from(a.size);
    }
  }
  HALOCONV_DEVICE bool hold(u32 code, u32 guards) const { return ((~(code + low) | (code + high)) & guards) == 0; }
};

// Brings one patch into a stage. What lies outside the image or past the last channel becomes zero.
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
        line.at[1] += index * ((1u << a.field) + (u32(a.slots) << kSlotShift));
      }
      ptx::store_shared(ptx::shared_base() + patch.table + 8 * entry, line);
    }
  }

  // Pairs start at even columns, so the corner's pixel may be the patch's second.
  HALOCONV_DEVICE static int lead(const Point& corner) { return corner.at[kWidth] & (kPixels - 1); }

  HALOCONV_DEVICE PatchLoad(const Patch& patch, const void* image, Point corner, int channel, int channel_end,
                            u32 stage)
      : patch_(patch) {
    corner.at[kWidth] -= lead(corner);
    bounds_ = Bounds(patch, corner);
    int rest = ptx::thread_index();
    const int digit = take_digit(rest, patch.pieces_fastest ? patch.pieces : patch.lanes);
    const int piece = patch.pieces_fastest ? digit : rest, lane = patch.pieces_fastest ? rest : digit;
    first_ = piece < patch.pieces.value && lane < patch.lanes.value ? lane : patch.entries;
    channel += piece * kChannels;
    channels_ = channel_end - channel;
    i64 offset = channel * patch.channel_bytes;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) offset += corner.at[axis] * patch.axes[axis].bytes;
    from_ = static_cast<const char*>(image) + offset;
    to_ = stage + patch.offset + piece * patch.piece_bytes;
  }

  // The table is read in batches, because a read waits for every copy before it to be under way.
  HALOCONV_DEVICE void start() const {
    const int lanes = patch_.lanes.value;
#pragma unroll 1
    for (int entry = first_; entry < patch_.entries; entry += kCopyBatch * lanes) {
      Words2 lines[kCopyBatch];
#pragma unroll
      for (int i = 0; i < kCopyBatch; ++i) lines[i] = line_of(lesser(entry + i * lanes, patch_.entries - 1));
#pragma unroll
      for (int i = 0; i < kCopyBatch; ++i) {
        const bool wanted = is_inside(lines[i]) & (channels_ > 0);
        const char* const from = from_ + lines[i].at[0];
        if (entry + i * lanes < patch_.entries) ptx::copy_async<kPieceBytes>(place_of(lines[i]), from, wanted);
      }
    }
  }

  HALOCONV_DEVICE int rounds() const { return patch_.rounds; }

  HALOCONV_DEVICE Held fetch(int round) const {
    Held held;
#pragma unroll
    for (int task = 0; task < kTasks; ++task) {
      const int entry = first_ + (round * kTasks + task) * patch_.lanes.value;
      const Words2 line = line_of(lesser(entry, patch_.entries - 1));
      const int channels = (entry < patch_.entries) & is_inside(line) ? channels_ : 0;
      held.to[task] = entry < patch_.entries ? place_of(line) : 0;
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
    } else {
      return ptx::permute_bytes(words[2 * i], words[2 * i + 1], pixel == 0 ? 0x5410 : 0x7632);
    }
  }
  HALOCONV_DEVICE Words2 line_of(int entry) const {
    return ptx::load_shared<Words2>(ptx::shared_base() + patch_.table + 8 * entry);
  }
  HALOCONV_DEVICE bool is_inside(const Words2& line) const { return bounds_.hold(line.at[1], patch_.guards); }
  HALOCONV_DEVICE u32 place_of(const Words2& line) const { return to_ + (line.at[1] >> kSlotShift) * kPieceBytes; }

  const Patch& patch_;
  Bounds bounds_;
  const char* from_;
  u32 to_;
  int first_, channels_;
};

}  // namespace haloconv::kernels::mma
