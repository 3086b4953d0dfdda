#pragma once

#include "epilogues/epilogue.cuh"
#include "halo/dw_tile.cuh"
#include "halo/wgrad.h"
#include "halo/window.cuh"
#include "pipeline/descriptor.cuh"
#include "ptx/wgmma.cuh"

namespace haloconv::kernels::halo {

// One warpgroup's share of a dw tile of the weight gradient. Pixels are the reduction, so patches are MN-major
// operands, and descriptors whose chunks overlap put shifted copies of a patch side by side.
template <class Spec>
class Products {
  using T = typename Spec::T;
  static constexpr int kCount = Spec::shape().products() / Spec::shape().roles.consumers;
  static constexpr int kColumns = Spec::shape().columns();
  static constexpr int kXChunk = Spec::shape().x.patch.pixel_bytes / 2, kYChunk = Spec::shape().y.patch.pixel_bytes / 2;
  static constexpr int kParts = Spec::shape().x.patch.parts, kColumnTaps = Spec::shape().width.taps;

  static constexpr bool kPlanarY = Spec::shape().y.access.loader == kPlanarLoader;

  struct Product {
    int x_part, y_chunk, row_group, depth_tap;
  };
  // Of a product, and where in the dw tile they start. The rest of the place is a Column.
  struct Row {
    bool is_wanted;
    int y_channel, depth_tap, row_tap, x_channel;
  };
  struct Column {
    int tap, x_channel;
  };

 public:
  HALOCONV_DEVICE explicit Products(int group) : first_(group * kCount) {}

  // `plane` is that of x for the last depth tap.
  HALOCONV_DEVICE bool reads_only_padding(int plane, int planes) const {
    constexpr WgradShape shape = Spec::shape();
    return shape.skips_padding() && !within(plane - (shape.depth_taps - 1) + numbered(first_).depth_tap, planes);
  }

  // The ring's current stage has the plane of y, and that of x for the last depth tap.
  template <class Ring>
  HALOCONV_DEVICE void add(const Ring& ring) {
    constexpr WgradShape shape = Spec::shape();
    pin();
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Product product = numbered(first_ + i);
      const int rows = product.row_group * shape.row_shifts * shape.height.dilation;
      const int x_offset = shape.x.patch.offset(product.x_part, 0, shape.row_shifts > 1 ? 0 : rows, 0);
      const int y_offset = y_offset_of(product.y_chunk, shape.row_shifts > 1 ? rows : 0, 0);
      multiply<0, 0>(sums_[i], ring.data(shape.depth_taps - 1 - product.depth_tap) + x_offset,
                     ring.data() + shape.x_bytes() + y_offset);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    pin();
  }

  // Moves the sums to `dw_tile`, adding them to what is there if `again`.
  HALOCONV_DEVICE void flush(float* dw_tile, bool again) {
    constexpr WgradShape shape = Spec::shape();
    using Two = Vector<float, 2>;
    const u32 thread = ptx::here(ptx::thread_index());
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i) {
      const Row row = row_of(thread, i);
      const bool wanted = row.is_wanted;
      const int first_tap = (row.depth_tap * shape.height.taps + row.row_tap) * kColumnTaps;
      float* to = dw_tile + thread % 4 * 2 + shape.dw_tile_offset(row.y_channel, first_tap, row.x_channel);
#pragma unroll
      for (int column = 0; column < kColumns; column += 8) {
        float* const address = to + offset_of(column / kWindow * kWindow) + column % kWindow;
        const Two before = wanted && again ? ptx::load_global<Two>(address) : Two{};
        Vector<u32, 2> after;
#pragma unroll
        for (int j = 0; j < 2; ++j) after.at[j] = ptx::bits_of(before.at[j] + sums_[i / 2][column / 2 + i % 2 * 2 + j]);
        ptx::store_global_if(wanted, address, after);
      }
    }
  }

  // Writes whole sums to a gradient whose channels of x are adjacent.
  HALOCONV_DEVICE void finish(const Operands& operands, const WgradParams& p, const DwTile& dw_tile) {
    constexpr WgradShape shape = Spec::shape();
    const Gradient& gradient = p.gradient;
    const epilogues::Epilogue<T, 4> epilogue{operands};
    const u32 thread = ptx::here(ptx::thread_index());
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i) {
      const Row row = row_of(thread, i);
      const int y = dw_tile.y_block * shape.y_channels() + row.y_channel;
      const int x = dw_tile.x_block * shape.x_channels() + row.x_channel;
      T* to = static_cast<T*>(operands.output) + x +
              gradient.offset(dw_tile.group, y, dw_tile.depth_tap + row.depth_tap, dw_tile.row_tap + row.row_tap,
                              dw_tile.column_tap);
      const int channels = row.is_wanted && y < p.dw_tiles.y_per_group ? p.dw_tiles.x_per_group - x : 0;
#pragma unroll
      for (int column = 0; column < kColumns; column += kWindow) {
        const Column place = column_at(column);
        const WindowQuarter quarter = quarter_of(thread, i, column);
        const int channel = place.x_channel + quarter.first_channel;
        epilogue.store_if(
            channel < channels, to + place.tap * gradient.tap_strides[2] + channel, quarter.sums,
            [](int) { return 0.f; }, {}, epilogue.adds_old());
      }
    }
  }

 private:
  // A thread has two rows of each product, and of each window the columns 0, 1, 8 and 9 from its own on.
  HALOCONV_DEVICE WindowQuarter quarter_of(u32 thread, int row, int window) const {
    const float* pair = &sums_[row / 2][window / 2 + row % 2 * 2];
    return {thread, {{pair[0], pair[1], pair[4], pair[5]}}};
  }

  HALOCONV_DEVICE Row row_of(u32 thread, int number) const {
    constexpr WgradShape shape = Spec::shape();
    const Product product = numbered(ptx::here(first_) + number / 2);
    const int row = thread / 32 % 4 * 16 + number % 2 * 8 + thread % 32 / 4;
    const int shift = product.row_group * shape.row_shifts + row / kYChunk;
    const bool is_wanted = row / kYChunk < shape.row_shifts && shift < shape.height.taps;
    const int row_tap = shape.row_shifts > 1 ? shape.height.taps - 1 - shift : shift;
    return {is_wanted, product.y_chunk * kYChunk + row % kYChunk, product.depth_tap, row_tap, product.x_part * kXChunk};
  }

  HALOCONV_DEVICE static Product numbered(u32 number) {
    constexpr WgradShape shape = Spec::shape();
    constexpr u32 kXParts = shape.x_parts(), kYChunks = shape.y.patch.chunks, kRowGroups = shape.row_groups();

    return {int(number % kXParts), int(number / kXParts % kYChunks), int(number / (kXParts * kYChunks) % kRowGroups),
            int(number / (kXParts * kYChunks * kRowGroups))};
  }

  // Under a stride, each part of x's patch serves every kParts-th tap, and the columns come part by part.
  HALOCONV_DEVICE static constexpr int taps_of(int part) { return (kColumnTaps - part + kParts - 1) / kParts; }

  HALOCONV_DEVICE static constexpr Column column_at(int column) {
    if (kColumnTaps == 1) return {0, column};
    int tap = column / kXChunk, part = 0;
    while (tap >= taps_of(part)) tap -= taps_of(part++);
    return {tap * kParts + part, column % kXChunk};
  }

  HALOCONV_DEVICE static constexpr int offset_of(int column) {
    return Spec::shape().dw_tile_offset(0, column_at(column).tap, column_at(column).x_channel);
  }

  HALOCONV_DEVICE static int y_offset_of(int chunk, int row, int column) {
    constexpr Patch y = Spec::shape().y.patch;
    return kPlanarY ? y.planar_offset(chunk, row, column) : y.offset(chunk, 0, row, column);
  }

  template <int Part, int FirstColumn>
  HALOCONV_DEVICE static void multiply(float* sums, u32 x_at, u32 y_at) {
    constexpr WgradShape shape = Spec::shape();
    constexpr Patch x = shape.x.patch, y = shape.y.patch;
    constexpr int kWidth = kColumnTaps == 1 ? kColumns : taps_of(Part) * kXChunk;
    // A product takes two runs of eight pixels: one after the other if a row has enough, else one above the other.
    constexpr int kRows = shape.width.tile % 16 == 0 ? 1 : 2, kRowPitch = shape.height.pitch();
    const Descriptor xs(x_at, kColumnTaps == 1 ? x.chunk_bytes() : shape.width.dilation * x.pixel_bytes,
                        kRows == 2 ? kRowPitch * x.row_bytes : 8 * x.pixel_bytes, x.pixel_bytes);
    const Descriptor ys = kPlanarY ? Descriptor(y_at, 16, 8 * y.box_width_bytes(), y.box_width_bytes())
                                   : Descriptor(y_at, shape.row_shifts > 1 ? shape.height.dilation * y.row_bytes : 0,
                                                kRows == 2 ? y.row_bytes : 8 * y.pixel_bytes, y.pixel_bytes);
#pragma unroll
    for (int row = 0; row < shape.height.tile; row += kRows) {
#pragma unroll
      for (int column = 0; column < shape.width.tile; column += 16 / kRows) {
        ptx::wgmma<T, kWidth, !kPlanarY, true>(sums + FirstColumn / 2, ys.at(y_offset_of(0, row, column)),
                                               xs.at(x.offset(0, 0, row * kRowPitch, column * kParts + Part)));
      }
    }
    if constexpr (FirstColumn + kWidth < kColumns) multiply<Part + 1, FirstColumn + kWidth>(sums, x_at, y_at);
  }

  HALOCONV_DEVICE void pin() {
#pragma unroll
    for (auto& sums : sums_) ptx::pin(sums);
  }

  int first_;
  float sums_[kCount][kColumns / 2] = {};
};

}  // namespace haloconv::kernels::halo
