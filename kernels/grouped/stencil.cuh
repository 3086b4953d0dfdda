#pragma once

#include "common/entry.cuh"

namespace haloconv::kernels::grouped {

// One axis of a filter. A cell has `Spread` outputs (the stride of a data gradient), and reads kReach inputs.
template <int Taps, int Spread, int Shift>
struct StencilAxis {
  static constexpr int kTaps = Taps, kSpread = Spread, kReach = (Taps + Spread - 2 - Shift) / Spread + 1;

  // The tap that joins an input to an output, or a negative number.
  HALOCONV_DEVICE static constexpr int tap(int input, int output) {
    const int tap = input * Spread + Shift - output;
    return tap < Taps ? tap : -1;
  }
};

// Which weight joins each slot to each sum. It is all known when compiling, so inserted zeros cost nothing.
// A step's planes reach the cells of this step and of the kLags - 1 before it.
template <class Spec>
struct Stencil {
  using March = StencilAxis<Spec::kMarchTaps, Spec::kMarchSpread, Spec::kMarchShift>;
  using Row = StencilAxis<Spec::kRowTaps, Spec::kRowSpread, Spec::kRowShift>;
  using Column = StencilAxis<Spec::kColumnTaps, Spec::kColumnSpread, Spec::kColumnShift>;
  static constexpr int kTaps = March::kTaps * Row::kTaps * Column::kTaps;
  static constexpr int kLags = ceil_div(March::kReach, Spec::kPlanes);
  static constexpr int kSlots = Spec::kPlanes * Row::kReach * Column::kReach;
  static constexpr int kOutputs = March::kSpread * Row::kSpread * Column::kSpread;

  struct Triple {
    int plane, row, column;
  };
  HALOCONV_DEVICE static constexpr Triple slot(int index) {
    return {index / (Row::kReach * Column::kReach), index / Column::kReach % Row::kReach, index % Column::kReach};
  }
  HALOCONV_DEVICE static constexpr Triple output(int index) {
    return {index / (Row::kSpread * Column::kSpread), index / Column::kSpread % Row::kSpread, index % Column::kSpread};
  }

  // Negative if there is none.
  HALOCONV_DEVICE static constexpr int tap(int slot_index, int lag, int output_index) {
    const Triple in = slot(slot_index), out = output(output_index);
    const int plane = March::tap(lag * Spec::kPlanes + in.plane, out.plane);
    const int row = Row::tap(in.row, out.row), column = Column::tap(in.column, out.column);
    if (slot_index >= kSlots || plane < 0 || row < 0 || column < 0) return -1;
    return (plane * Row::kTaps + row) * Column::kTaps + column;
  }
};

}  // namespace haloconv::kernels::grouped
