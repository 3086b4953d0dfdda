#pragma once

#include "epilogues/epilogue.cuh"
#include "gemm_tma/tile.cuh"
#include "ptx/mma.cuh"
#include "ptx/tma.cuh"

namespace haloconv::kernels::gemm_tma {

// Stores one warp's sums: 16 rows of each of its consumer's blocks. Where TMA can write the output, they leave in
// boxes, while the next tile is multiplied.
template <class Spec>
class Store {
  using T = If<Spec::kPartial != 0, f32, typename Spec::T>;
  static constexpr int kBlocks = Spec::shape().blocks, kColumnBoxes = Spec::shape().boxes(1);
  static constexpr bool kInBoxes = Spec::shape().stores == kBoxes, kBiasByRow = Spec::shape().bias == kByRow;
  static constexpr int kCount = Spec::shape().stores == kSingles ? 1 : 2;
  using Epilogue = epilogues::Epilogue<T, kCount, Spec::kResidual != 0, Spec::kActivation>;

 public:
  using Sums = float[kBlocks][Spec::shape().columns / 2];

  HALOCONV_DEVICE Store(const Operands& operands, const Params& p, int first_block)
      : operands_(operands), p_(p), first_block_(first_block) {}

  // For before the tile's products. By columns, a lane keeps two of each box for its warp.
  HALOCONV_DEVICE void load_bias(const Tile<Spec>& tile) {
#pragma unroll
    for (int i = 0; i < 2 * kBiases; ++i) {
      const int channel = kBiasByRow ? first_row(tile, i / 2) + lane() / 4 + i % 2 * 8
                                     : (tile.first_box[1] + i / 2) * kBox + lane() * 2 + i % 2;
      const bool exists = channel < (kBiasByRow ? p_.output.sizes[0] : p_.output.columns);
      bias_[i / 2][i % 2] = Spec::shape().bias == kNoBias ? 0 : epilogue().bias_if(exists, channel);
    }
  }

  HALOCONV_DEVICE void run(const Tile<Spec>& tile, const Sums& sums) {
    !Spec::kPartial&& epilogue().adds_old() ? write<true>(tile, sums) : write<false>(tile, sums);
  }

  HALOCONV_DEVICE void finish() const {
    if (kInBoxes && lane() == 0) ptx::wait_for_stores<0>();
  }

 private:
  static constexpr int kBiases = kBiasByRow ? kBlocks : kColumnBoxes;

  struct Row {
    T* start;
    bool exists;
  };

  HALOCONV_DEVICE static int lane() { return u32(ptx::thread_index()) % 32; }
  HALOCONV_DEVICE Epilogue epilogue() const { return {operands_, p_.slope}; }
  HALOCONV_DEVICE int first_row(const Tile<Spec>& tile, int block) const {
    return (tile.first_box[0] + first_block_ + block) * kBox + u32(ptx::thread_index()) / 32 % 4 * 16;
  }

  HALOCONV_DEVICE Row row_at(const Tile<Spec>& tile, int number) const {
    const Output& output = p_.output;
    Row row{static_cast<T*>(Spec::kPartial ? operands_.scratch : operands_.output) + tile.split * output.split_stride,
            true};
#pragma unroll
    for (int a = 0; a < 4; ++a) {
      const int position =
          a < 3 ? take_digit(number, output.row_digits[a]) * p_.axes[a].phase_count.value + tile.phase[a] : number;
      row.start += position * output.strides[a];
      row.exists &= position < output.sizes[a];
    }
    return row;
  }

  template <bool AddsOld>
  HALOCONV_DEVICE void write(const Tile<Spec>& tile, const Sums& sums) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int top = first_row(tile, block);
      const Row rows[2] = {row_at(tile, top + lane() / 4), row_at(tile, top + lane() / 4 + 8)};
#pragma unroll
      for (int box = 0; box < kColumnBoxes; ++box) {
        int tap = tile.first_box[1] + box;
        if (tap >= p_.sides[1].count) break;
        const int left = take_digit(tap, p_.sides[1].of_a_tap) * kBox;
        if constexpr (kInBoxes) wait_for_slot();
        write_box<AddsOld>(rows, left, tap, sums[block] + box * kBox / 2, bias_[kBiasByRow ? block : box]);
        if constexpr (kInBoxes) send_slot(left, top, tap);
      }
    }
  }

  // Value v of a box is in row v / 2 % 2 of this thread's two, and column v / 4 * 8 + lane % 4 * 2 + v % 2.
  template <bool AddsOld>
  HALOCONV_DEVICE void write_box(const Row (&rows)[2], int left, int tap, const float* sums,
                                 const float (&bias)[2]) const {
    constexpr int kValues = kBox / 2;
    const Output& output = p_.output;
    const i64 step = kCount == 2 ? 1 : output.column_stride;
    const i64 first = tap * output.tap_stride + left / kRun * output.run_stride + lane() % 4 * 2 * step;
    const int room = output.columns - left - lane() % 4 * 2;
    const auto exists = [&](int v) { return rows[v / 2 % 2].exists & (v / 4 * 8 + v % 2 < room); };
    const auto address = [&](int v) {
      return rows[v / 2 % 2].start + first + v / 8 * output.run_stride + (v / 4 % 2 * 8 + v % 2) * step;
    };
    typename Epilogue::Words residuals[kValues / kCount];
#pragma unroll
    for (int v = 0; v < kValues; v += kCount) residuals[v / kCount] = epilogue().residual_if(exists(v), address(v));

    Words4 matrices;
    float of_columns[2] = {};
#pragma unroll
    for (int v = 0; v < kValues; v += kCount) {
      if (Spec::shape().bias == kByColumn && v % 4 == 0 && operands_.bias != nullptr) {
        for (int i = 0; i < 2; ++i) of_columns[i] = ptx::shuffle(bias[i], v + lane() % 4);
      }
      Vector<float, kCount> values;
      for (int i = 0; i < kCount; ++i) values.at[i] = sums[v + i];
      if constexpr (!Spec::kPartial) {
        const auto bias_of = [&](int i) { return kBiasByRow ? bias[v / 2 % 2] : of_columns[v % 2 + i]; };
        values = epilogue().activated(
            epilogue().completed(address(v), values, bias_of, residuals[v / kCount], AddsOld && exists(v)));
      }
      if constexpr (kInBoxes) {
        matrices.at[v / 2 % 4] = Epilogue::narrowed(values).at[0];
        const u32 row = lane() % 16, piece = v / 8 * 2 + lane() / 16;
        if (v % 8 == 6) ptx::store_matrices<false>(slot() + row * kLineBytes + (piece ^ row % 8) * 16, matrices);
      } else {
        Epilogue::store_rounded_if(exists(v), address(v), values);
      }
    }
  }

  HALOCONV_DEVICE u32 slot() const {
    return ptx::shared_base() + Spec::shape().slots_at() +
           (u32(ptx::thread_index()) / 32 * kSlots + turn_) * kSlotBytes;
  }

  HALOCONV_DEVICE static void wait_for_slot() {
    if (lane() == 0) ptx::wait_for_stores<kSlots - 1>();
    ptx::sync_warp();
  }

  HALOCONV_DEVICE void send_slot(int left, int top, int tap) {
    ptx::fence_async_proxy();
    ptx::sync_warp();
    if (lane() == 0) {
      ptx::store_box(operands_.maps[2], left, top, tap, 0, 0, slot());
      ptx::commit_stores();
    }
    turn_ ^= 1;
  }

  const Operands& operands_;
  const Params& p_;
  int first_block_;
  int turn_ = 0;
  float bias_[kBiases][2];
};

}  // namespace haloconv::kernels::gemm_tma
