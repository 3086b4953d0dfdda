#pragma once

#include "common/divisor.cuh"
#include "grouped/params.h"

namespace haloconv::kernels::grouped {

// In channels-first tensors, `Pixels` adjacent pixels of a row can pass for as many channels of one wider pixel.
// Tiles then need no transposing, and the filter's matrices are banded instead of diagonal, so that they hold fewer
// zeros. Everything else counts in these wide pixels and folded channels; this maps them back.
template <int Pixels>
struct Fold {
  static constexpr int kPixels = Pixels;

  HALOCONV_DEVICE static int channel(int folded) { return int(u32(folded) / Pixels); }
  HALOCONV_DEVICE static int pixel(int folded) { return int(u32(folded) % Pixels); }
  HALOCONV_DEVICE static i64 offset(const Window& window, int folded) {
    return channel(folded) * window.channel_stride + pixel(folded);
  }

  // The tap along the columns that joins two folded channels at a folded tap, or a negative number. A cell has
  // `Spread` wide pixels.
  template <int Spread>
  HALOCONV_DEVICE static int tap(const Params& p, int folded_tap, int out, int in) {
    if constexpr (Pixels == 1) return folded_tap;
    const int input = folded_tap / Spread * Pixels + pixel(in);
    const int output = (Spread - 1 - folded_tap % Spread) * Pixels + pixel(out);
    int tap = input * Spread - output * p.image.cell_steps[kColumn] - p.unfolded.lead;
    return tap >= 0 && take_digit(tap, p.unfolded.dilation) == 0 && tap < p.unfolded.taps ? tap : -1;
  }
};

}  // namespace haloconv::kernels::grouped
