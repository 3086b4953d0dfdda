#pragma once

#include "common/divisor.h"
#include "pipeline/warp_roles.h"

// Implicit GEMM in which TMA brings both matrices, in boxes of 64 lines of 128 bytes. Side 0 has the rows of the
// product and side 1 its columns. Axes count from the width outward.
namespace haloconv::kernels::gemm_tma {

constexpr int kBox = 64, kLineBytes = 128, kBoxBytes = kBox * kLineBytes;
// Each warp stores its 16 rows through two slots in turn.
constexpr int kSlotBytes = 16 * kLineBytes, kSlots = 2;
// Columns lie evenly in the output only within runs of so many.
constexpr int kRun = 16;
constexpr int kMostPhases = 8;

enum Stores : int { kSingles, kPairs, kBoxes };
enum Bias : int { kNoBias, kByRow, kByColumn };

// The compile-time constants of gemm_tma/multiply.cuh.
struct Shape {
  int blocks;         // Of 64 rows, that one consumer takes.
  int columns;        // Of a tile.
  int alternates;     // Whether consumers take whole tiles in turn, so that one stores while the next multiplies.
  int transposed[2];  // Whether a side's lines are terms.
  int stores, bias;
  int stages;
  WarpRoles roles;

  constexpr int sharers() const { return alternates ? 1 : roles.consumers; }
  constexpr int boxes(int side) const { return side == 0 ? blocks * sharers() : columns / kBox; }
  constexpr int stage_bytes() const { return (boxes(0) + boxes(1)) * kBoxBytes; }

  constexpr int slots_at() const { return stages * stage_bytes(); }
  constexpr int turns_at() const { return slots_at() + (stores == kBoxes) * 4 * roles.consumers * kSlots * kSlotBytes; }
  constexpr int barriers_at() const { return turns_at() + 8 * roles.consumers; }
  constexpr int shared_bytes() const { return barriers_at() + 16 * stages; }
};

// Rows, columns and terms are counted in boxes. One of the three may start afresh for each tap, or each sample.
struct Boxes {
  Divisor of_a_tap;
  int count;
};

// Only a strided data gradient has more than one. Its phases share their pixels, but differ in their taps.
struct Phase {
  int taps;
  Divisor radix;  // The same, but at least 1.
  int first[2];   // The coordinate of its first tap, on each side.
};

struct Axis {
  Divisor phase_count;
  int tap_steps[2];
  // Pixel u of the image's side starts at lower + u * stride.
  Divisor pixels;
  int lower, stride;
};

struct Output {
  Divisor row_digits[3];
  int sizes[4];  // Along those digits once their phases are interleaved, and along the sample.
  i64 strides[4];
  int columns;  // Of a tap.
  i64 column_stride, run_stride, tap_stride, split_stride;
};

struct Params {
  Boxes sides[2], terms;
  int terms_have_taps;
  int image_side, image_axes;  // The side that TMA reads by im2col, or -1, and the spatial axes of its map.
  int sample_pixels;           // Not 0 if that side starts afresh for each sample.
  Axis axes[3];
  Output output;
  Divisor tiles[2], splits;
  int fastest_side;
  int items;
  float slope;
  Phase phases[kMostPhases][3];  // Last, so that a launch with one phase reads few lines of constants.
};

}  // namespace haloconv::kernels::gemm_tma
