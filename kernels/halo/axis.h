#pragma once

#include "common/divisor.h"
#include "winograd/f23.h"

namespace haloconv::kernels::halo {

// One spatial axis of  output[o] = sum over t of spread[o * stride + t * dilation - pad] * filter[t],  where `spread`
// is the input with up - 1 zeros between its elements. A data gradient has that form, with a flipped filter and its
// stride as `up`. The zeros are never multiplied: each tap serves just one of the `up` phases of the output.
//
// On an inner axis the patch covers all taps, and a tile all phases. On an outer axis each tap loads its own patch
// and each phase is its own tile, which suits any filter, stride and dilation.
struct Axis {
  int tile;  // Positions of one phase.
  int outer;
  int taps, dilation;  // Those that one patch covers.
  int stride, up;
  int shift;  // Of an inner axis: the padding modulo `up`.
  // Whether outputs come in pairs from winograd/f23.cuh. The axis is then outer, with stride 2 and a tap for each
  // term.
  int paired;

  constexpr int spacing() const { return paired ? 2 : up; }  // Of a tile's positions in the output.
  constexpr int phases() const { return outer ? 1 : up; }
  constexpr int phase(int tap) const { return outer ? 0 : ((shift - tap * dilation) % up + up) % up; }
  // Where in the patch the tap's first input lies.
  constexpr int offset(int tap) const { return outer ? 0 : (phase(tap) + tap * dilation - shift) / up; }
  // With one tap, the loader skips what the stride skips; with more, the products do.
  constexpr int load_step() const { return taps == 1 ? stride : 1; }
  constexpr int pitch() const { return taps == 1 ? 1 : stride; }
  constexpr int span() const { return (tile - 1) * pitch() + offset(taps - 1) + 1; }
};

// What is known of an axis only at run time.
struct Walk {
  Divisor tiles;
  int taps, dilation;  // Those that each load their own patch: one, on an inner axis.
  int pad;             // On an inner axis it is divided by `up`, and Axis::shift has the remainder.
};

}  // namespace haloconv::kernels::halo
