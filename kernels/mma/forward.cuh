#pragma once

#include "mma/folded.cuh"
#include "mma/patch.cuh"
#include "mma/schedule.cuh"
#include "mma/store.cuh"

namespace haloconv::kernels::mma {

// The forward pass and the data gradient. Producers load a patch with its border once, and consumers read all inner
// taps from it. Spec: T, the operands' type; Y, that of what is stored; shape().
template <class Spec>
struct Forward {
  using T = typename Spec::T;
  using Params = ForwardParams;
  static constexpr int kThreads = Spec::shape().consumers.threads(), kMinBlocks = Spec::shape().consumers.blocks;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    Ring::init(kWarps, kCopies);
    write_run_tables<kRun, kFolding != kUnfolded>(p, kThreads);
    Load::write_table(p.patch, kThreads);
    TileStore<Spec>::write_table(p, kThreads);
    ptx::sync_block();
    if (ptx::thread_index() < 32 * kWarps) {
      multiply(operands, p);
    } else {
      load(operands, p, ptx::thread_index() - 32 * kWarps);
    }
  }

 private:
  static constexpr int kWarps = Spec::shape().consumers.warps, kColumns = Spec::shape().consumers.columns;
  static constexpr int kRun = Spec::shape().run(), kFolding = Spec::shape().folding;
  static constexpr bool kUsesTma = Spec::shape().input.reading == kTma, kCopies = HALOCONV_ARCH >= 80 && !kUsesTma;
  struct X {
    HALOCONV_DEVICE static constexpr Intake intake() { return Spec::shape().input; }
  };
  using Load = PatchLoad<T, X, Spec::shape().consumers.held_registers()>;
  using WarpTile =
      If<kFolding == kWinograd, WinogradTile<Spec>, If<kFolding == kFolded, FoldedTile<Spec>, PlainTile<Spec>>>;

  // All that consumers know of the schedule. The Target follows it.
  struct alignas(16) Note {
    int runs;
    u32 table, lead;
    int is_last;  // Of its item.
  };
  static constexpr int kNoStage = -1, kNoItem = -2;  // In place of the runs.

  HALOCONV_DEVICE static Target target_of(const Params& p, const Item& item) {
    const int within_group = item.slice * 16 * kColumns, channel = item.group * p.output.channels + within_group;
    i64 offset = item.split * p.output.split_bytes + i64(channel) * p.output.channel_bytes;
    Point left;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      const auto& phases = p.phases[axis];
      const int position = item.first.at[axis] * phases.up.value + item.phase.at[axis];
      offset += position * p.output.bytes[axis];
      left.at[axis] = divide(greater(phases.outputs - position, 0) + phases.up.value - 1, phases.up);
    }
    return {{offset, overhang_of(p.tile, left), item.first.at[0]}, {channel, p.output.channels - within_group}};
  }

  // Every item is given the most stages that one has, so that a lane can find any stage from its number.
  HALOCONV_DEVICE static void load(const Operands& operands, const Params& p, int producer) {
    const Load patches(p.patch, operands, operands.image, operands.maps[0], producer);
    Ring ring(p.stages);
    ptx::wait_for_previous_grid();
#pragma unroll 1
    for (int number = producer % 32, item_number = ptx::block_index();; number += 32) {
      const int within_item = take_digit(number, p.item_stages);
      item_number = lesser(item_number + number * ptx::block_count(), p.items);
      number = within_item;

      const Item item(p, item_number);
      const ItemStage stage(p, item, number);
      const Order order = Load::order_at(p.patch, stage.corner, item.group, stage.step * (32 / sizeof(T)));
      const int filter = ((item.group * p.slices.value + item.slice) * p.slice_bytes + stage.filter) / kPieceBytes;
      const Target target = target_of(p, item);
      Note note{stage.stages == 0 ? 0 : stage.steps / kRun,
                ptx::shared_base() + p.run_table + stage.table * p.run_table_bytes, Load::lead_at(stage.corner),
                number + 1 >= stage.stages};
      note.runs = item_number == p.items ? kNoItem : number >= greater(stage.stages, 1) ? kNoStage : note.runs;
#pragma unroll 1
      for (int lane = 0; lane < 32; ++lane) {
        const int runs = ptx::shuffle(note.runs, lane);
        if (runs == kNoItem) return ring.leave();
        if (runs == kNoStage) continue;
        const char* const weights =
            static_cast<const char*>(operands.packed_filter) + i64(ptx::shuffle(filter, lane)) * kPieceBytes;
        const u32 table = ptx::shuffle(note.table, lane);
        patches.load(order, lane, ring);
        if (!p.filter_stays || ring.is_first_lap())
          load_filter<kRun * kColumns, kUsesTma>(weights, table, runs, ring.data() + p.filter_offset, ring, producer);
        if (producer == lane) {
          ptx::store_shared(ring.note(), note);
          ptx::store_shared(ring.note() + 16, target.corner);
          ptx::store_shared(ring.note() + 32, target.channels);
        }
        ring.hand_over<kCopies, kUsesTma>();
      }
    }
  }

  HALOCONV_DEVICE static void multiply(const Operands& operands, const Params& p) {
    const WarpTile tile(p);
    TileStore<Spec> store(operands, p);
    Ring ring(p.stages);
    Target target;
    ptx::wait_for_previous_grid();
#pragma unroll 1
    for (int item = ptx::block_index(); item < p.items; item += ptx::block_count()) {
      typename WarpTile::Sums sums = {};
#pragma unroll 1
      for (bool is_last = false; !is_last; ring.release()) {
        ring.wait_for_data();
        const Note note = ptx::load_shared<Note>(ring.note());
        const Stage stage{ring.data() + note.lead, ring.data() + p.filter_offset, note.table, note.runs};
        if (stage.runs > 0) add(tile, sums, stage);
        is_last = note.is_last;
        target = {ptx::load_shared<decltype(target.corner)>(ring.note() + 16),
                  ptx::load_shared<decltype(target.channels)>(ring.note() + 32)};
      }
      store.write(target, [&](int i, int j, int element) { return WarpTile::result(sums, i, j, element); });
    }
    store.flush_moments(target, p.output.samples);
  }

  // Tensor cores keep only 14 bits of a sum of fp8 products, so each stage's sums are promoted to f32.
  HALOCONV_DEVICE static void add(const WarpTile& tile, typename WarpTile::Sums& sums, const Stage& stage) {
    if constexpr (!kSame<typename Spec::T, e4m3>) {
      tile.add(sums, stage);
    } else {
      typename WarpTile::Sums own = {};
      tile.add(own, stage);
#pragma unroll
      for (int n = 0; n < sizeof own / sizeof(float); ++n) {
        const int i = n / (8 * kColumns), j = n / 4 % (2 * kColumns);
        sums[i][j][n % 4] += own[i][j][n % 4];
      }
    }
  }
};

}  // namespace haloconv::kernels::mma
