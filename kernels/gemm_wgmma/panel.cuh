#pragma once

#include "gemm_wgmma/operands.cuh"
#include "gemm_wgmma/schedule.cuh"
#include "pipeline/descriptor.cuh"
#include "ptx/tma.cuh"

namespace haloconv::kernels::gemm_wgmma {

// One stage of the other matrix in shared memory. Read in place, it is [4 steps][column], swizzled.
template <class Spec>
class Panel {
  static constexpr int kColumns = Spec::shape().columns, kBoxColumns = Spec::shape().box_columns;
  static constexpr int kBytes = Spec::shape().panel_bytes(), kPieceBytes = Spec::shape().piece_bytes();

 public:
  // By one thread.
  HALOCONV_DEVICE static void load(const Operands& operands, const Params& p, const implicit::Tile& tile, int stage,
                                   u32 to, u32 barrier) {
    ptx::arrive_expecting(barrier, kBytes);
    if constexpr (kBoxColumns == 0) {
      const char* from =
          panels_of<const char*>(operands, p.panels, tile.group * p.product.column_tiles.value + tile.column);
      ptx::load_bytes(to, from + i64(stage) * kBytes, kBytes, barrier);
    } else {
      const StageStart<Spec> start(p, stage);
#pragma unroll 1
      for (int column = 0; column < kColumns; column += kBoxColumns) {
        int tap = tile.column * kColumns + column;
        const int channel = tile.group * p.product.channels.value + take_digit(tap, p.product.channels);
        const int term = start.term + p.planes.first_shift - tap * p.planes.tap_shift;
#pragma unroll
        for (int step = 0; step < Spec::shape().steps; step += 4) {
          ptx::load_box(to + (step / 4 * kColumns + column) * 128, operands.maps[0],
                        term + step * Spec::shape().step_terms, channel, start.plane, 0, 0, barrier);
        }
      }
    }
  }

  HALOCONV_DEVICE explicit Panel(u32 address)
      : descriptor_(kBoxColumns == 0 ? Descriptor(address, kPieceBytes, 128, 0) : Descriptor(address, 16, 1024, 128)) {}

  HALOCONV_DEVICE u64 operand(int step, int part) const {
    return descriptor_.at(kBoxColumns == 0 ? 2 * step * kPieceBytes + part * 16 * kColumns
                                           : step / 4 * kColumns * 128 + step % 4 * 32);
  }

 private:
  Descriptor descriptor_;
};

}  // namespace haloconv::kernels::gemm_wgmma
