#pragma once

#include "loaders/factors.cuh"
#include "loaders/through_registers.cuh"
#include "mma/locators.cuh"
#include "mma/ring.cuh"

namespace haloconv::kernels::mma {

// Brings the patches of From::intake() into stages. What lies outside the image or past the last channel becomes zero.
template <class T, class From, int Registers>
class PatchLoad {
  static constexpr int kHow = From::intake().reading, kChannels = kHow == kPlanar ? 1 : kPieceBytes / sizeof(T);
  static constexpr int kPixels = From::intake().entry_pixels(), kWords = From::intake().task_registers(sizeof(T));
  static constexpr int kBatch = From::intake().batch(Registers, sizeof(T));
  using Locator = If<From::intake().is_mapped(), MappingLocator<From>, TableLocator>;
  using Factors = loaders::Factors<T, From::intake().assembly.scaled, From::intake().assembly.activation>;

 public:
  // Each entry's offset in the image and its code are the same for all patches, so a block works them out once.
  HALOCONV_DEVICE static void write_table(const Patch& patch, int threads) {
#pragma unroll 1
    for (int entry = ptx::thread_index(); kHow != kTma && entry < patch.entries; entry += threads) {
      Words2 line{};
      int rest = entry;
#pragma unroll
      for (int axis = kWidth; axis >= 0; --axis) {
        const Patch::Axis& a = patch.axes[axis];
        const u32 index = take_digit(rest, a.entries) * (axis == kWidth ? kPixels : 1);
        line.at[0] += index * (a.step.value * u32(a.bytes));
        line.at[1] += index * ((1u << a.field.first) + (u32(a.hop) << kOffsetShift));
      }
      ptx::store_shared(ptx::shared_base() + patch.table + 8 * entry, line);
    }
  }

  // The bytes from a patch's start to its corner, since pairs start at even columns.
  HALOCONV_DEVICE static u32 lead_at(const Point& corner) { return (corner.at[kWidth] & (kPixels - 1)) * kPieceBytes; }

  HALOCONV_DEVICE static Order order_at(const Patch& patch, Point corner, int group, int channel) {
    corner.at[kWidth] &= -kPixels;
    return {patch, corner, group * patch.stored_channels.value + (kHow == kStem ? 0 : channel),
            patch.channels - channel};
  }

  // A producer keeps to one piece of every few entries.
  HALOCONV_DEVICE PatchLoad(const Patch& patch, const Operands& operands, const void* image, const TensorMap& map,
                            int producer)
      : patch_(patch), operands_(operands), image_(image), map_(map), producer_(producer) {
    const int digit = take_digit(producer, patch.pieces_fastest ? patch.pieces : patch.lanes);
    const int piece = patch.pieces_fastest ? digit : producer, lane = patch.pieces_fastest ? producer : digit;
    const bool busy = piece < patch.pieces.value && lane < patch.lanes.value;
    tasks_ = ptx::here(busy ? divide(patch.entries - lane + patch.lanes.value - 1, patch.lanes) : 0);
    line_ = ptx::here(ptx::shared_base() + patch.table + 8 * lane);
    first_channel_ = ptx::here(piece * kChannels);
    place_ = ptx::here(patch.offset + piece * patch.piece_bytes);
  }

  // Loads the order that `lane` holds, once the ring has room.
  HALOCONV_DEVICE void load(const Order& order, int lane, Ring& ring) const {
    if constexpr (kHow == kTma) {
      const Corner at = order.corner_in(lane, 0);
      ring.wait_for_room();
      if (producer_ != 0) return;
      ptx::load_box(ring.data() + patch_.offset, map_, at.channel, at.column, at.row, at.plane, at.sample, ring.full());
      ring.expect(patch_.bytes);
    } else if constexpr (From::intake().copies()) {
      copy(Locator(patch_, operands_, image_, order, lane, first_channel_), ring);
    } else {
      pass_through_registers(order, lane, ring);
    }
  }

 private:
  // A piece of one entry.
  struct Task {
    u32 words[kWords];
    u32 to;  // 0 if there is no such task. The lowest bit says that the fusions leave its values as they are.
  };

  // Where the channels of a stem's piece lie, from the first tap's first.
  struct StemPiece {
    u32 offsets[kChannels];
    int columns[kChannels];

    HALOCONV_DEVICE StemPiece(const Patch& patch, int channels) {
#pragma unroll
      for (int i = 0; i < kChannels; ++i) {
        int tap = patch.channels - channels + i;
        const u32 channel = take_digit(tap, patch.stored_channels);
        columns[i] = i < channels ? tap * patch.stem_dilation : 1 << 30;
        offsets[i] = channel * patch.image.channel_bytes + u32(columns[i]) * patch.image.column_bytes;
      }
    }
  };

  // The table is read in batches, because a read waits for every copy before it to be under way.
  HALOCONV_DEVICE void copy(const Locator& locator, const Ring& ring) const {
    const u32 stage = ptx::here(ring.data() + place_);
    ring.wait_for_room();
#pragma unroll 1
    for (int first = 0; first < tasks_; first += kBatch) {
      Words2 lines[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) lines[i] = line_of(first, i);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Spot spot = locator.locate(lines[i]);
        const char* const from = pinned(spot.address);
        const u32 to = ptx::here(stage + (lines[i].at[1] >> kOffsetShift));
        if (i < tasks_ - first) ptx::copy_async<kPieceBytes, /*ThroughL1=*/true>(to, from, spot.inside);
      }
    }
  }

  // The first batch is on its way before the stage has room.
  HALOCONV_DEVICE void pass_through_registers(const Order& order, int lane, const Ring& ring) const {
    const Locator locator(patch_, operands_, image_, order, lane, first_channel_);
    const int channels = ptx::shuffle(order.channels, lane) - first_channel_;
    const StemPiece stem(patch_, channels);
    const Factors factors = factors_of(order, lane);
    const u32 stage = ptx::here(ring.data() + place_);
    const auto start = [&](int first, int i) {
      const Words2 line = line_of(first, i);
      const bool exists = i < tasks_ - first;
      Spot spot = locator.locate(line);
      spot.inside &= exists;
      const bool stays = From::intake().assembly.changes_values() && (!spot.inside | spot.in_second);
      Task task{{}, exists ? stage + (line.at[1] >> kOffsetShift) + stays : 0};
      fetch(task.words, spot, channels, stem);
      return task;
    };
#pragma unroll 1
    for (int first = 0; first < patch_.tasks; first += kBatch) pass_batch<0>(first, start, factors, ring);
  }

  // Starts all its tasks before it stores any. As two loops that may end early, it would clear every register first.
  template <int Number, class Start>
  HALOCONV_DEVICE void pass_batch(int first, const Start& start, const Factors& factors, const Ring& ring) const {
    const Task task = start(first, Number);
    if (Number + 1 < kBatch && first + Number + 1 < patch_.tasks) {
      if constexpr (Number + 1 < kBatch) pass_batch<Number + 1>(first, start, factors, ring);
    } else if (first == 0) {
      ring.wait_for_room();
    }
    put(task, factors);
  }

  HALOCONV_DEVICE Factors factors_of(const Order& order, int lane) const {
    constexpr Assembly assembly = From::intake().assembly;
    Corner at{};
    if constexpr (assembly.scaled) {
      at = order.corner_in(lane, first_channel_);
      at.in_second = assembly.join == kJoinChannels && at.channel >= patch_.assembly.first_channels;
    }
    return {operands_, patch_.assembly, at, at.channel};
  }

  HALOCONV_DEVICE void fetch(u32 (&words)[kWords], const Spot& spot, int channels, const StemPiece& stem) const {
    if constexpr (kHow == kPieces) {
      const Words4 piece = ptx::load_input_if<kPieceBytes>(spot.inside, spot.address);
#pragma unroll
      for (int i = 0; i < kWords; ++i) words[i] = piece.at[i];
    } else {
      const char* const from = pinned(spot.address);
#pragma unroll
      for (int i = 0; i < kChannels; ++i) {
        const bool wanted = kHow == kStem
                                ? within(spot.column + stem.columns[i], spot.inside ? patch_.image.columns : 0)
                            : From::intake().ragged ? i < (spot.inside ? channels : 0)
                                                    : spot.inside;
        const u64 offset = kHow == kStem ? stem.offsets[i] : u64(spot.channel_bytes) * i;
        words[i] = ptx::load_input_if<kPixels * sizeof(T)>(wanted, from + offset).at[0];
      }
    }
  }

  HALOCONV_DEVICE void put(const Task& task, const Factors& factors) const {
#pragma unroll
    for (int turn = 0; turn < kPixels; ++turn) {
      // Pairs four threads apart share their banks, unless one of them starts with its second pixel.
      const int pixel = kPixels == 2 ? (producer_ >> 2 & 1) ^ turn : 0;
      Words4 piece;
#pragma unroll
      for (int i = 0; i < 4; ++i) piece.at[i] = word_of(task.words, pixel, i);
      u32 to = task.to;
      if constexpr (From::intake().assembly.changes_values()) {
        if (to % 2 == 0) piece = factors.applied_to(piece, patch_.assembly.slope);
        to &= ~1u;
      }
      if (task.to != 0) ptx::store_shared(to + pixel * kPieceBytes, piece);
    }
  }

  HALOCONV_DEVICE static u32 word_of(const u32 (&words)[kWords], int pixel, int i) {
    if constexpr (kWords == 4) {
      return loaders::operand_bits<T>(words[i]);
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

  const Patch& patch_;
  const Operands& operands_;
  const void* image_;
  const TensorMap& map_;
  int producer_, tasks_, line_, first_channel_, place_;
};

}  // namespace haloconv::kernels::mma
