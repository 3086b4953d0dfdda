#pragma once

#include "mma/dw_products.cuh"
#include "mma/patch.cuh"

namespace haloconv::kernels::mma {

// The weight gradient. A block sums one dw tile over its share of the tiles, and leaves it in the scratch, once for
// each team. Spec: T, shape().
template <class Spec>
struct Wgrad {
  using T = typename Spec::T;
  using Params = WgradParams;
  static constexpr int kThreads = Spec::shape().consumers.threads(), kMinBlocks = Spec::shape().consumers.blocks;

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    Ring::init(kWarps, kCopies);
    LoadX::write_table(p.x, kThreads);
    LoadY::write_table(p.y, kThreads);
    DwProducts::write_table(p, kThreads);
    ptx::sync_block();
    int split = ptx::block_index();
    const int dw_tile = take_digit(split, p.dw_tiles.count), stages = ceil_div(p.tiles - split, p.dw_tiles.splits);
    if (ptx::thread_index() < 32 * kWarps) {
      multiply(operands, p, stages);
    } else {
      load(operands, p, DwTile(p.dw_tiles, dw_tile), split, stages, ptx::thread_index() - 32 * kWarps);
    }
  }

 private:
  static constexpr int kWarps = Spec::shape().consumers.warps;
  static constexpr int kRows = Spec::shape().consumers.rows, kColumns = Spec::shape().consumers.columns;
  static constexpr int kReadingX = Spec::shape().x.reading, kReadingY = Spec::shape().y.reading;
  static constexpr bool kCopies = Spec::shape().x.copies() || Spec::shape().y.copies();
  struct X {
    HALOCONV_DEVICE static constexpr Intake intake() { return Spec::shape().x; }
  };
  struct Y {
    HALOCONV_DEVICE static constexpr Intake intake() { return Spec::shape().y; }
  };
  using LoadX = PatchLoad<T, X, Spec::shape().consumers.held_registers()>;
  using LoadY = PatchLoad<T, Y, Spec::shape().consumers.held_registers()>;
  using DwProducts = If<Spec::shape().strip != 0, FoldedDwProducts<Spec>, PlainDwProducts<Spec>>;
  using Sums = float[kRows][2 * kColumns][4];

  HALOCONV_DEVICE static int y_channels(const Params& p) { return 16 * kColumns * p.dw_tiles.channel_warps.value; }

  HALOCONV_DEVICE static void load(const Operands& operands, const Params& p, const DwTile& dw_tile, int split,
                                   int stages, int producer) {
    Ring ring(p.stages);
#pragma unroll 1
    for (int first = 0; first < stages; first += 32) {
      Point x, y, left;
      int tile = split + lesser(first + producer % 32, stages - 1) * p.dw_tiles.splits;
#pragma unroll
      for (int axis = kWidth; axis >= 0; --axis) {
        const Tile::Axis& a = p.tile.axes[axis];
        y.at[axis] = take_digit(tile, a.count) * a.size.value;
        x.at[axis] = y.at[axis] * a.stride + dw_tile.tap.at[axis] * a.dilation - a.pad;
        left.at[axis] = p.y.axes[axis].size - y.at[axis];
      }
      const Order of_x = LoadX::order_at(p.x, x, dw_tile.group, dw_tile.x_block * 16 * p.dw_tiles.windows);
      const Order of_y = LoadY::order_at(p.y, y, dw_tile.group, dw_tile.y_block * y_channels(p));
      const u32 lead = LoadX::lead_at(x), overhang = overhang_of(p.tile, left);
#pragma unroll 1
      for (int lane = 0; lane < lesser(stages - first, 32); ++lane) {
        // Made afresh, so that neither holds registers while the other loads.
        LoadX(p.x, operands, operands.image, operands.maps[0], ptx::here(producer)).load(of_x, lane, ring);
        LoadY(p.y, operands, operands.other, operands.maps[kReadingX == kTma], ptx::here(producer))
            .load(of_y, lane, ring);
        DwProducts::prepare(p, ring, ptx::shuffle(lead, lane), ptx::shuffle(overhang, lane), producer);
        ring.hand_over<kCopies, kReadingX == kTma || kReadingY == kTma>();
      }
    }
    ring.leave();
  }

  // Tensor cores round their sums toward zero, so long chains drift. The ordinary adder joins short ones.
  HALOCONV_DEVICE static void multiply(const Operands& operands, const Params& p, int stages) {
    const DwProducts products(p);
    Ring ring(p.stages);
#pragma unroll 1
    for (int first = 0; first < stages; first += p.chain) {
      Sums sums = {};
#pragma unroll 1
      for (int left = lesser(p.chain, stages - first); left > 0; --left) {
        ring.wait_for_data();
        products.add(sums, ring);
        ring.release();
      }
      set_aside(sums, static_cast<float*>(operands.scratch), p, first > 0);
    }
  }

  HALOCONV_DEVICE static void set_aside(Sums& sums, float* scratch, const Params& p, bool adds) {
    const DwShare<Spec> share(p.dw_tiles);
    const int lane = ptx::here(ptx::thread_index()) % 32, units = ptx::here(p.dw_tiles.windows * p.dw_tiles.taps.value);
    const int partial = share.team * ptx::block_count() + ptx::block_index();
    const int y = partial * y_channels(p) + 16 * share.first_column + channel_of<T>(0, lane % 4 * 2);
    float* const mine = scratch + (y * units + share.first_unit) * 16 + channel_of<T>(0, lane / 4);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (share.first_unit + i >= units) break;
      const auto place = [&](int j, int value) {
        const int column = j / 2 * 16 + channel_of<T>(j % 2, value % 2);
        return mine + (column * units + i) * 16 + channel_of<T>(value / 2, 0);
      };
      if (adds) {
#pragma unroll
        for (int n = 0; n < 8 * kColumns; ++n) sums[i][n / 4][n % 4] += ptx::load_global<float>(place(n / 4, n % 4));
      }
#pragma unroll
      for (int n = 0; n < 8 * kColumns; ++n) ptx::store_global(place(n / 4, n % 4), sums[i][n / 4][n % 4]);
    }
  }
};

}  // namespace haloconv::kernels::mma
