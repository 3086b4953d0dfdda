#pragma once

#include "direct/planes.cuh"
#include "epilogues/epilogue.cuh"

namespace haloconv::kernels::direct {

// The weight gradient. A block keeps the taps of some planes and channels in registers while it passes over every
// p.splits-th tile. Spec: T, shape().
template <class Spec>
struct Wgrad {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = direct::Params;
  static constexpr Shape S = Spec::shape();
  using Planes = direct::Planes<S>;
  static constexpr int kThreads = S.tiling.threads(), kMinBlocks = S.min_blocks;
  static constexpr int kRows = S.tiling.lane_rows, kChannels = S.tiling.lane_channels, kPlanes = S.tiling.lane_planes;
  static constexpr int kRowTaps = S.tiling.row_taps, kColumnTaps = S.tiling.lane_column_taps();
  static constexpr int kBlockChannels = S.tiling.channels(), kCellsStart = S.image.elements();
  static constexpr int kPixelThreads = S.tiling.columns * S.tiling.strips;
  static constexpr int kLanes = lesser(kPixelThreads, 32);  // Those of a warp with the same sums.
  static constexpr int kSums = kPlanes * kColumnTaps * kRowTaps * kChannels, kPaddedSums = round_up(kSums, kLanes);
  using Sums = Sum[kPaddedSums];  // [plane][column tap][row tap][channel]

  // The first that a block has of each; or that a thread has, within its block.
  struct Share {
    int channel, group, plane, column_tap;
  };

  HALOCONV_DEVICE static void load_cells(u32 to, const Operands& operands, const Params& p, const Tile& tile,
                                         const Share& block) {
    load_patch<S.cells, kThreads>(to, static_cast<const T*>(operands.other), p.cells, [&](u32 slot) {
      const int group = block.group + slot / kBlockChannels, channel = block.channel + slot % kBlockChannels;
      return Corner{tile.sample, group * p.cells.channels + channel,
                    tile.depth,  tile.row,
                    tile.column, group < p.groups && channel < p.cells.channels};
    });
  }

  // The products of a strip: kRows cells of one column.
  HALOCONV_DEVICE static void add_strip(Sums& sums, u32 stage, const Params& p, const Tile& tile, const Share& block,
                                        const Share& thread, int row, int column) {
    constexpr Shape s = S;
    constexpr int kPack = s.image.pack, kCellPack = s.cells.pack;
    Window<Sum, kRows, kCellPack, s.cells.row_pitch> cells[kChannels / kCellPack];
    const int first_cell = kCellsStart + s.cells.offset(thread.group * kBlockChannels + thread.channel, row, column);
#pragma unroll
    for (int k = 0; k < kChannels; k += kCellPack)
      cells[k / kCellPack].load(stage, first_cell + s.cells.offset(k, 0, 0));

#pragma unroll
    for (int plane = 0; plane < kPlanes; plane += kPack) {
      const Plane taps = Planes::plane_of(block.plane + thread.plane + plane, {}, p);
      if (Planes::is_padding(taps, tile, row, p)) continue;
      const int first_column = column * s.cell_pitch() + thread.column_tap * s.column.dilation +
                               s.image.lead(Planes::first_column(0, taps.column_tap, p));
      const int start = s.image.offset(thread.group * s.tiling.planes + thread.plane, row, 0);
#pragma unroll
      for (int tap = 0; tap < kColumnTaps; ++tap) {
        Window<Sum, kRows + kRowTaps - 1, kPack, s.image.row_pitch> window;
        window.load(stage, start + s.image.offset(plane, 0, first_column + tap * s.column.dilation));
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
#pragma unroll
          for (int i = 0; i < kPack * kRowTaps * kChannels; ++i) {
            const int k = i % kChannels, row_tap = i / kChannels % kRowTaps, packed = i / kChannels / kRowTaps;
            Sum& sum = sums[(((plane + packed) * kColumnTaps + tap) * kRowTaps + row_tap) * kChannels + k];
            sum = ptx::fma(window.rows[r + row_tap].at[packed], cells[k / kCellPack].rows[r].at[k % kCellPack], sum);
          }
        }
      }
    }
  }

  // Adds the sums of `Lanes` lanes. Each exchange halves what a lane keeps, so lane l ends with the l-th part in front.
  template <int Lanes>
  HALOCONV_DEVICE static void add_lanes(Sums& sums, int lane) {
    if constexpr (Lanes > 1) {
      constexpr int kKept = kPaddedSums / kLanes * Lanes / 2;
      const bool upper = (lane & Lanes / 2) != 0;
#pragma unroll
      for (int i = 0; i < kKept; ++i) {
        const Sum low = sums[i], high = sums[i + kKept];
        sums[i] = (upper ? high : low) + ptx::shuffle_xor(upper ? low : high, Lanes / 2);
      }
      add_lanes<Lanes / 2>(sums, lane);
    }
  }

  // Taps that the filter lacks have been summed too, and are dropped here.
  HALOCONV_DEVICE static void store(const Sums& sums, const Operands& operands, const Params& p, const Share& first,
                                    int partial, int lane) {
    const epilogues::Epilogue<T, 1> epilogue{operands};
    Sum* partials = static_cast<Sum*>(operands.scratch) + partial * p.partial_elements;
#pragma unroll
    for (int i = 0; i < kPaddedSums / kLanes; ++i) {
      u32 rest = lane * (kPaddedSums / kLanes) + i;
      const int channel = first.channel + take_place<kChannels>(rest), row = take_place<kRowTaps>(rest);
      const int column = first.column_tap + take_place<kColumnTaps>(rest), number = first.plane + rest;
      const Plane plane = Planes::plane_of(number, {}, p);
      if (rest < kPlanes && number < p.planes && channel < p.cells.channels && first.group < p.groups &&
          (Planes::row_taps(plane, column) >> row & 1) != 0) {
        const int offset = Planes::weight_offset(p.filter, first.group, channel, plane, row, column);
        if (kPixelThreads == kLanes && p.splits == 1) {
          epilogue.store(static_cast<T*>(operands.output) + offset, sums[i]);
        } else {
          ptx::store_global(partials + offset, sums[i]);
        }
      }
    }
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    int number = ptx::block_index();
    Share block, thread;
    block.channel = take_digit(number, p.channel_tiles) * kBlockChannels;
    block.group = take_digit(number, p.group_tiles) * S.tiling.groups;
    block.plane = number * S.tiling.planes;
    u32 index = ptx::thread_index();
    const u32 pixel = take_place<kPixelThreads>(index);
    thread.column_tap = take_place<S.tiling.tap_teams>(index) * kColumnTaps;
    thread.channel = take_place<S.tiling.slices>(index) * kChannels;
    thread.plane = take_place<S.tiling.planes / kPlanes>(index) * kPlanes;
    thread.group = take_place<S.tiling.groups>(index);
    const int split = ptx::block_index(1);

    Sums sums{};
    const auto stage = [](int turn) { return ptx::shared_base() + (turn & 1) * S.stage_elements * u32(sizeof(Sum)); };
#pragma unroll 1
    for (int turn = 0, next = split;; ++turn, next += p.splits) {
      if (next < p.tiles) {
        const Tile tile = Planes::tile_of(next, p);
        Planes::template load_image<T>(stage(turn), operands, p, tile, block.group, block.plane);
        load_cells(stage(turn) + kCellsStart * sizeof(Sum), operands, p, tile, block);
        commit_stage();
      }
#pragma unroll 1
      for (int strip = 0; strip < (turn > 0 ? S.tiling.turns : 0); ++strip) {
        add_strip(sums, stage(turn - 1), p, Planes::tile_of(next - p.splits, p), block, thread,
                  (strip * S.tiling.strips + pixel / S.tiling.columns) * kRows, pixel % S.tiling.columns);
      }
      if (next >= p.tiles) break;
      wait_for_stage();
    }

    ptx::release_next_grid();
    add_lanes<kLanes>(sums, pixel % kLanes);
    const int partial = split * (kPixelThreads / kLanes) + pixel / kLanes;
    store(sums, operands, p,
          {block.channel + thread.channel, block.group + thread.group, block.plane + thread.plane, thread.column_tap},
          partial, pixel % kLanes);
  }
};

}  // namespace haloconv::kernels::direct
