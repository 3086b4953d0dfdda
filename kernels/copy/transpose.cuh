#pragma once

#include "copy/elements.cuh"
#include "copy/maps.cuh"

namespace haloconv::kernels::copy {

// A change of layout, through a tile in shared memory whose rows run along x's adjacent axis.
// The other axes may have maps with one source.
// Spec: X, Y; kMapping; kXVector and kYVector, the elements in one access; kWidth, a row of the tile, a power of two.
template <class Spec>
struct Transpose {
  using X = typename Spec::X;
  using Y = typename Spec::Y;
  using Params = TransposeParams;
  static constexpr int kThreads = kBlockThreads, kMinBlocks = 4, kXVector = Spec::kXVector, kYVector = Spec::kYVector;
  static constexpr int kWidth = Spec::kWidth, kHeight = kTileElements / kWidth;
  // Neighbouring lanes that store one run of 128 bytes.
  static constexpr int kRun = lesser<int>(kHeight, 128 / sizeof(Y)) / kYVector;

  // The skew puts the rows that those lanes read together into different banks.
  HALOCONV_DEVICE static u32 in_tile(int row, int column) {
    return ptx::shared_base() + (row * kWidth + column) * sizeof(X) + row / kYVector * 16;
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const Params& p) {
    int block = ptx::block_index();
    const int left = take_digit(block, p.x_tiles) * kWidth, top = take_digit(block, p.y_tiles) * kHeight;
    const X* x = static_cast<const X*>(operands.image) + left;
    Y* y = static_cast<Y*>(operands.output) + top + left * p.along_x.y_stride;
    bool is_padding = false;
#pragma unroll
    for (const Axis& axis : p.outer) {
      const int position = take_digit(block, axis.size), source = source_of<Spec::kMapping>(axis, position);
      is_padding |= lies_outside<Spec::kMapping>(axis, source);
      x += source * axis.x_stride;
      y += position * axis.y_stride;
    }
    const int width = p.along_x.size.value - left, height = p.along_y.size.value - top;

    constexpr int kLoads = kTileElements / kXVector / kThreads;
    Vector<X, kXVector> loaded[kLoads];
#pragma unroll
    for (int turn = 0; turn < kLoads; ++turn) {
      const int first = (turn * kThreads + ptx::thread_index()) * kXVector;
      const int row = first / kWidth, column = first % kWidth;
      const int source = source_of<Spec::kMapping>(p.along_y, lesser(top + row, p.along_y.size.value - 1));
      const bool exists =
          row < height && column < width && !is_padding && !lies_outside<Spec::kMapping>(p.along_y, source);
      loaded[turn] = exists ? ptx::load_input<Vector<X, kXVector>>(x + source * p.along_y.x_stride + column)
                            : repeated<kXVector>(fill_of<Spec::kMapping, X>(p.fill));
    }
#pragma unroll
    for (int turn = 0; turn < kLoads; ++turn) {
      const int first = (turn * kThreads + ptx::thread_index()) * kXVector;
      ptx::store_shared(in_tile(first / kWidth, first % kWidth), loaded[turn]);
    }
    ptx::sync_block();

#pragma unroll
    for (int turn = 0; turn < kTileElements / kYVector / kThreads; ++turn) {
      const int slot = turn * kThreads + ptx::thread_index();
      const int row = (slot / (kRun * kWidth) * kRun + slot % kRun) * kYVector, column = slot / kRun % kWidth;
      if (row >= height || column >= width) continue;
      Vector<Y, kYVector> values;
#pragma unroll
      for (int j = 0; j < kYVector; ++j) values.at[j] = converted<Y>(ptx::load_shared<X>(in_tile(row + j, column)));
      ptx::store_global(y + column * p.along_x.y_stride + row, values);
    }
  }
};

}  // namespace haloconv::kernels::copy
