#pragma once

#include "epilogues/epilogue.cuh"
#include "epilogues/store.h"
#include "gemm_wgmma/gather.cuh"

namespace haloconv::kernels::gemm_wgmma {

// Stores a tile's sums, by a table of where its rows and columns lie in the output.
template <class Spec>
class Scatter {
  using T = typename Spec::T;
  static constexpr int kStoreRows = Spec::shape().vectors.store_rows,
                       kStoreColumns = Spec::shape().vectors.store_columns;
  static constexpr int kCount = kStoreRows * kStoreColumns;
  using Epilogue = epilogues::EpilogueOf<Spec, kCount>;
  static constexpr int kColumns = Spec::shape().columns, kBlocks = Spec::shape().blocks;
  static constexpr int kColumnRun = Spec::shape().column_run(), kColumnsAt = Spec::shape().rows() * Shape::kShareBytes;
  // This thread's stores are so many rows by so many columns. A batch of columns starts its loads together.
  static constexpr int kRows = 2 * kBlocks / kStoreRows, kStores = kColumns / 4 / kStoreColumns;
  static constexpr int kBatch = kStores % 4 == 0 && kBlocks * kStoreColumns == 1 ? 4
                                : kStores % 2 == 0 && kStoreColumns < 4          ? 2
                                                                                 : 1;

  struct alignas(Shape::kColumnBytes) Column {
    u32 offset, fields;
    float bias;
    u32 unused;
  };

 public:
  using Sums = float[kBlocks][kColumns / 2];
  static constexpr int kListingThreads = 64;

  HALOCONV_DEVICE static void list_places(const Operands& operands, const implicit::Product& p,
                                          const implicit::Tile& tile, int thread, u32 table) {
#pragma unroll 1
    for (int i = thread; i < kColumns; i += kListingThreads) {
      const int number = tile.column * kColumns + i;
      const float bias =
          Epilogue{operands}.bias_if(!Spec::kPartial && number < p.columns.count, tile.channel_of(p, number));
      const auto share = tile.output_column<u32>(p, number);
      ptx::store_shared(table + kColumnsAt + i * sizeof(Column), Column{share.offset, share.fields, bias});
    }
#pragma unroll 1
    for (int i = thread * kStoreRows; i < Spec::shape().rows(); i += kListingThreads * kStoreRows) {
      const auto share = tile.output_row<u32>(p, tile.row * Spec::shape().rows() + i);
      ptx::store_shared(table + i * Shape::kShareBytes, Words2{share.offset, share.fields});
    }
  }

  HALOCONV_DEVICE static void run(const Operands& operands, const implicit::Product& p, int split, const Sums& sums,
                                  u32 table) {
    const Epilogue epilogue{operands, p.slope};
    if constexpr (Spec::kPartial) {
      write<false>(epilogue, p, static_cast<float*>(operands.scratch) + split * p.partial_elements, table, sums);
    } else if (epilogue.adds_old()) {
      write<true>(epilogue, p, static_cast<T*>(operands.output), table, sums);
    } else {
      write<false>(epilogue, p, static_cast<T*>(operands.output), table, sums);
    }
  }

 private:
  template <bool AddsOld, class Element>
  HALOCONV_DEVICE static void write(const Epilogue& epilogue, const implicit::Product& p, Element* output, u32 table,
                                    const Sums& sums) {
    const u32 thread = ptx::here(ptx::thread_index());
    Words2 rows[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      rows[i] = ptx::load_shared<Words2>(table + row_in_tile<Spec>(thread, i * kStoreRows) * Shape::kShareBytes);
    const u32 mine = table + kColumnsAt + thread % 4 * kColumnRun * sizeof(Column);
#pragma unroll
    for (int first = 0; first < kStores; first += kBatch) {
      Column columns[kBatch][kStoreColumns] = {};
#pragma unroll
      for (int j = 0; j < kBatch * kStoreColumns; ++j) {
        const int column = channel_of_value(first * kStoreColumns + j, 0, kColumnRun);
        columns[j / kStoreColumns][j % kStoreColumns] = ptx::load_shared<Column>(mine + column * sizeof(Column));
      }
      const auto inside = [&](int i) {
        return ((rows[i % kRows].at[1] + columns[i / kRows][0].fields) & p.output_guards) == 0;
      };
      const auto address = [&](int i) { return output + u32(rows[i % kRows].at[0] + columns[i / kRows][0].offset); };
      typename Epilogue::Words residuals[kBatch * kRows];
#pragma unroll
      for (int i = 0; i < kBatch * kRows; ++i) residuals[i] = epilogue.residual_if(inside(i), address(i));
#pragma unroll
      for (int i = 0; i < kBatch * kRows; ++i) {
        const auto vector = vector_at(sums, i % kRows * kStoreRows, (first + i / kRows) * kStoreColumns);
        if constexpr (Spec::kPartial) {
          epilogues::Epilogue<f32, kCount>::store_rounded_if(inside(i), address(i), vector);
        } else {
          const auto bias = [&](int j) { return columns[i / kRows][j % kStoreColumns].bias; };
          epilogue.store_if(inside(i), address(i), vector, bias, residuals[i], AddsOld);
        }
      }
    }
  }

  // Of this thread's rows and columns.
  HALOCONV_DEVICE static Vector<float, kCount> vector_at(const Sums& sums, int first_row, int first_column) {
    Vector<float, kCount> vector;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const int row = first_row + j % kStoreRows, column = first_column + j % kStoreColumns;
      vector.at[j] = sums[row / 2][column / 2 * 4 + row % 2 * 2 + column % 2];
    }
    return vector;
  }
};

}  // namespace haloconv::kernels::gemm_wgmma
