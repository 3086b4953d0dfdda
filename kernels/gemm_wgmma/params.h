#pragma once

#include "implicit/product.h"
#include "pipeline/warp_roles.h"

// Implicit GEMM on Hopper's tensor cores. Each thread gathers its own fragments of the image from global memory into
// registers, so no stride, dilation, layout or alignment is special. The other matrix comes by TMA, in panels.
namespace haloconv::kernels::gemm_wgmma {

// Elements that one access of a thread moves. At most one of each pair is above 1.
struct Vectors {
  int load_rows, load_terms;
  int store_rows, store_columns;
};

// The compile-time constants of gemm_wgmma/multiply.cuh. A step is one wgmma deep: 32 bytes of terms.
struct Shape {
  int step_terms;
  int parts;    // Of each operand: 2 for f32, which is the sum of two tf32 numbers.
  int blocks;   // Of 64 rows, that one consumer takes.
  int columns;  // Of a tile.
  int steps;    // Of a stage.
  int stages;
  int takes_turns;
  int box_columns;  // If not 0, TMA reads the other matrix where it lies, in boxes of 128 bytes by so many columns.
  Vectors vectors;
  WarpRoles roles;

  static constexpr int kTermStages = 4, kPlaceStages = 2, kShareBytes = 8, kColumnBytes = 16;

  constexpr int rows() const { return 64 * blocks * roles.consumers; }
  constexpr int stage_terms() const { return steps * step_terms; }
  // Where registers allow, f32 adds its stages in groups, so that few roundings are of a large sum.
  constexpr bool has_two_levels() const { return parts == 2 && blocks * columns <= 32; }
  // A packed panel is [16 bytes of terms][part][column].
  constexpr int piece_bytes() const { return 16 * parts * columns; }
  constexpr int panel_bytes() const { return 2 * steps * piece_bytes(); }

  // A thread holds rows, terms and columns in runs of adjacent ones. Packing can arrange any run.
  constexpr int row_run() const {
    return vectors.load_rows > vectors.store_rows ? vectors.load_rows : vectors.store_rows;
  }
  constexpr int term_run() const { return box_columns > 0 ? step_terms / 8 : vectors.load_terms; }
  constexpr int column_run() const { return box_columns > 0 ? 2 : vectors.store_columns; }

  // Shared memory has three rings and then the barriers: the panels, where the terms of a stage lie in the image, and
  // where the rows and columns of a tile lie in the output.
  constexpr int terms_bytes() const { return stage_terms() / vectors.load_terms * kShareBytes; }
  constexpr int places_bytes() const { return rows() * kShareBytes + columns * kColumnBytes; }
  constexpr int terms_at() const { return stages * panel_bytes(); }
  constexpr int places_at() const { return terms_at() + kTermStages * terms_bytes(); }
  constexpr int barriers_at() const { return places_at() + kPlaceStages * places_bytes(); }
  constexpr int shared_bytes() const {
    return barriers_at() + 16 * (stages + kTermStages + kPlaceStages) + 8 * roles.consumers;
  }
};

// The packed matrix: [group][column tile][stage][panel], for the stages of one launch.
struct Panels {
  int in_scratch;  // And not in the packed filter.
  i64 offset, tile_bytes;
};

// Terms come in planes, and no stage crosses from one to the next. A packed matrix is one plane.
struct Planes {
  int terms;
  Divisor stages;
  // Where columns count taps too, those of tap t start at first_shift - t * tap_shift of a plane.
  int first_shift, tap_shift;
};

// The products of a strided data gradient are siblings: none reads what another writes. So each runs beside the one
// before it, for which one block waits at its end, so that the last to finish stands for all.
struct Params {
  implicit::Product product;
  Panels panels;
  Planes planes;
  int swapped;  // Whether the image is Operands::other.
  // Splits take this launch's stages in turn, so that all of them work on one region, which stays in L2.
  int first_stage, stages;
  int first_split, splits;
  int items;
  int follows_sibling;
};

struct PackParams {
  static constexpr int kThreads = 256, kBlockPieces = 32, kBlockColumns = 64;
  implicit::Numbers columns, terms;
  implicit::Matrix matrix;
  Panels panels;
  int swapped, first_piece, pieces, column_tiles;
  int follows_sibling;
  int term_run_bits, column_run_bits;
  Divisor tile_columns, piece_blocks, column_blocks;
};

}  // namespace haloconv::kernels::gemm_wgmma
