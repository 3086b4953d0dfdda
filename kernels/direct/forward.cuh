#pragma once

#include "direct/planes.cuh"
#include "epilogues/epilogue.cuh"

namespace haloconv::kernels::direct {

// The forward pass and the data gradient. A block sums one tile, over stages of planes. Spec: T, kResidual,
// kActivation, shape().
template <class Spec>
struct Forward {
  using T = typename Spec::T;
  using Sum = Accumulator<T>;
  using Params = direct::Params;
  static constexpr Shape S = Spec::shape();
  using Planes = direct::Planes<S>;
  static constexpr int kThreads = S.tiling.threads(), kMinBlocks = S.min_blocks;
  static constexpr int kRows = S.tiling.lane_rows, kChannels = S.tiling.lane_channels, kSlices = S.tiling.slices;
  static constexpr int kRowTaps = S.tiling.row_taps, kColumnTaps = S.tiling.column_taps, kPlanes = S.tiling.planes;
  static constexpr int kPack = S.image.pack, kStorePack = S.cells.pack, kWeightsStart = S.image.elements();
  using Sums = Sum[kRows][kChannels];
  using Epilogue = epilogues::EpilogueOf<Spec, kStorePack>;
  using Partials = epilogues::Epilogue<Sum, kStorePack>;

  struct Block {
    Tile tile;
    int channel, group;
  };

  // Adjacent threads write adjacent memory.
  struct Thread {
    int column, slice, group, row;

    HALOCONV_DEVICE explicit Thread(u32 index) {
      if (!S.cells.across) column = take_place<S.tiling.columns>(index);
      slice = take_place<kSlices>(index);
      group = take_place<S.tiling.groups>(index);
      if (S.cells.across) column = take_place<S.tiling.columns>(index);
      row = take_place<S.tiling.strips>(index) * kRows;
    }
  };

  // Weights follow the patch, as [group][plane / pack][column tap][slice][row tap][plane % pack][lane channel].
  HALOCONV_DEVICE static u32 weights_at(u32 stage, int group, u32 plane, int column_tap, int slice) {
    const int set = ((group * (kPlanes / kPack) + plane / kPack) * kColumnTaps + column_tap) * kSlices + slice;
    return stage + (kWeightsStart + set * S.weight_pitch + plane % kPack * kChannels) * sizeof(Sum);
  }

  // The block's channels are dealt to the slices a pack at a time.
  HALOCONV_DEVICE static int channel_of(int slice, u32 lane_channel) {
    return (lane_channel / kStorePack * kSlices + slice) * kStorePack + lane_channel % kStorePack;
  }

  HALOCONV_DEVICE static void load_weights(u32 stage, const Operands& operands, const Params& p, const Block& block,
                                           int first_plane) {
    constexpr int kItems = kColumnTaps * kPlanes * kChannels * kSlices * S.tiling.groups, kTapStep = S.row.tap_step();
#pragma unroll 1
    for (u32 item = ptx::here(ptx::thread_index()); item < kItems; item += kThreads) {
      u32 rest = item;
      const int column = take_place<kColumnTaps>(rest), lane_channel = take_place<kChannels>(rest);
      const int slot = take_place<kPlanes>(rest), slice = take_place<kSlices>(rest);
      const int group = take_place<S.tiling.groups>(rest), channel = block.channel + channel_of(slice, lane_channel);
      const Plane plane = Planes::plane_of(first_plane + slot, block.tile, p);
      const bool exists = first_plane + slot < p.planes && channel < p.cells.channels && block.group + group < p.groups;
      const Series<const T, kTapStep> from{
          static_cast<const T*>(operands.other) +
              Planes::weight_offset(p.filter, block.group + group, channel, plane, 0, column),
          p.filter.strides[1], exists ? Planes::row_taps(plane, column) : 0};
      copy_vectors<kRowTaps, 1, kPack * kChannels>(
          weights_at(stage, group, slot, column, slice) + lane_channel * sizeof(Sum), from, true);
    }
  }

  // One column of taps. Those that the filter lacks are skipped, since a zero weight would spread a NaN.
  HALOCONV_DEVICE static void add_column(Sums& sums, u32 stage, int offset, u32 weights, u32 taps) {
    constexpr int kWide = 16 / sizeof(Sum);
    constexpr bool kRagged = S.has_ragged_rows();
    Window<Sum, kRows + kRowTaps - 1, kPack, S.image.row_pitch> window;
    window.load(stage, offset);
    Vector<Sum, kWide> some;
#pragma unroll
    for (int tap = 0; tap < kRowTaps; ++tap) {
      if (kRagged && (taps >> tap & 1) == 0) return;
#pragma unroll
      for (int i = 0; i < kPack * kChannels; ++i) {
        const int number = tap * kPack * kChannels + i;
        if (number % kWide == 0) some = ptx::load_shared<Vector<Sum, kWide>>(weights + number * sizeof(Sum));
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          Sum& sum = sums[row][i % kChannels];
          sum = ptx::fma(window.rows[row + tap].at[i / kChannels], some.at[number % kWide], sum);
        }
      }
    }
  }

  HALOCONV_DEVICE static void add_stage(Sums& sums, u32 stage, const Params& p, const Tile& tile, const Thread& thread,
                                        int first_plane) {
    constexpr Shape s = S;
    constexpr int kGap = s.column.gap(), kSteps = ceil_div(kColumnTaps, kGap);
    constexpr int kColumnStep = kGap * s.column.dilation / s.column.spread;
    // Bodies of a few hundred products hide the loads of the next, and still fit the instruction cache.
    constexpr int kProducts = kRows * kChannels * kRowTaps * kPack;
    constexpr int kUnrolled = kSteps * kProducts <= 800 ? kSteps : greater(256 / kProducts, 1);
    const int first_tap = s.column.first_tap(tile.column + thread.column, p.pads[2]);
    const int own_column = s.column.spread == 1 ? thread.column * s.cell_pitch()
                                                : Planes::first_column(tile.column + thread.column, first_tap, p) -
                                                      Planes::first_column(tile.column, 0, p);
    const int count = lesser(kPlanes, p.planes - first_plane);
#pragma unroll 1
    for (int slot = 0; slot < count; slot += kPack) {
      const Plane plane = Planes::plane_of(first_plane + slot, tile, p);
      if (Planes::is_padding(plane, tile, thread.row, p)) continue;
      const int column = own_column + s.image.lead(Planes::first_column(tile.column, plane.column_tap, p));
      const int taps = lesser(kColumnTaps, s.column.taps - plane.column_tap);
      const u32 weights = weights_at(stage, thread.group, slot, first_tap, thread.slice);
#pragma unroll kUnrolled
      for (int step = 0; step < kSteps; ++step) {
        const int tap = first_tap + step * kGap;
        if (s.has_ragged_columns() && tap >= taps) break;
        add_column(sums, stage, s.image.offset(thread.group * kPlanes + slot, thread.row, column + step * kColumnStep),
                   weights + step * kGap * kSlices * s.weight_pitch * sizeof(Sum), Planes::row_taps(plane, tap));
      }
    }
  }

  // Calls store(wanted, address, sums, biases, residual) for each row of each pack of the thread's channels.
  template <class Out, class Store>
  HALOCONV_DEVICE static void for_each_pack(const Sums& sums, Out* output, const Epilogue& epilogue, const Params& p,
                                            const Block& block, const Thread& thread, const Store& store) {
    constexpr int kPhases = S.row.phases(), kResidualRows = 8 / kStorePack;
    const Tile& tile = block.tile;
    const int group = block.group + thread.group, first = block.channel + channel_of(thread.slice, 0);
    const int channels = group < p.groups ? p.cells.channels - first : 0;  // From the thread's first on.
    const Corner corner{tile.sample,
                        group * p.cells.channels + first,
                        tile.depth,
                        tile.row + thread.row * kPhases,
                        tile.column + thread.column,
                        true};
    Sum biases[kChannels];
#pragma unroll
    for (int k = 0; k < kChannels; ++k) {
      biases[k] = epilogue.bias_if(channel_of(0, k) < channels, corner.channel + channel_of(0, k));
    }
    auto rows = column_of<kPhases, S.cells.wrap>(output, p.cells, corner);
    rows.stride = ptx::here(rows.stride);
#pragma unroll
    for (int k = 0; k < kChannels; k += kStorePack, rows.first += kStorePack * kSlices * p.cells.channel_stride) {
      if (k * kSlices >= channels) return;
      typename Epilogue::Words residuals[kRows];
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        // Several at once, so that their loads overlap.
#pragma unroll
        for (int next = row; next < (row % kResidualRows == 0 ? lesser(row + kResidualRows, kRows) : 0); ++next) {
          residuals[next] = epilogue.residual_if(rows.has(next) && p.splits == 1, rows.at(next));
        }
        Vector<Sum, kStorePack> pack;
#pragma unroll
        for (int i = 0; i < kStorePack; ++i) pack.at[i] = sums[row][k + i];
        store(
            rows.has(row), rows.at(row), pack, [&](int i) { return biases[k + i]; }, residuals[row]);
      }
    }
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    int number = ptx::block_index();
    Block block;
    block.channel = take_digit(number, p.channel_tiles) * kChannels * kSlices;
    block.group = take_digit(number, p.group_tiles) * S.tiling.groups;
    block.tile = Planes::tile_of(number, p);
    const Thread thread(ptx::thread_index());
    const int split = ptx::block_index(1), first = split * p.stages * kPlanes;
    const int end = lesser(first + p.stages * kPlanes, p.planes);

    Sums sums{};
    const auto stage = [](int turn) { return ptx::shared_base() + (turn & 1) * S.stage_elements * u32(sizeof(Sum)); };
#pragma unroll 1
    for (int turn = 0, next = first;; ++turn, next += kPlanes) {
      if (next < end) {
        Planes::template load_image<T>(stage(turn), operands, p, block.tile, block.group, next);
        load_weights(stage(turn), operands, p, block, next);
        commit_stage();
      }
      if (turn > 0) add_stage(sums, stage(turn - 1), p, block.tile, thread, next - kPlanes);
      if (next >= end) break;
      wait_for_stage();
    }

    const Epilogue epilogue{operands, p.slope};
    const auto finish = [&](bool with_old) {
      for_each_pack(sums, static_cast<T*>(operands.output), epilogue, p, block, thread,
                    [&](bool wanted, T* to, auto pack, auto bias, const auto& residual) {
                      epilogue.store_if(wanted, to, pack, bias, residual, with_old);
                    });
    };
    if (p.splits > 1) {
      for_each_pack(
          sums, static_cast<Sum*>(operands.scratch) + split * p.partial_elements, epilogue, p, block, thread,
          [](bool wanted, Sum* to, auto pack, auto, const auto&) { Partials::store_rounded_if(wanted, to, pack); });
    } else if (epilogue.adds_old()) {
      finish(true);
    } else {
      finish(false);
    }
  }
};

}  // namespace haloconv::kernels::direct
