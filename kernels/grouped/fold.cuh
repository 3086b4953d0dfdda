#pragma once

#include "common/divisor.cuh"
#include "grouped/params.h"

namespace haloconv::kernels::grouped {

// A chunk of eight 16-bit values may hold `Pixels` adjacent pixels of fewer channels, and pass for one wide pixel.
// The filter's matrices are then banded instead of diagonal, so that a row of taps takes fewer of them; and a tile of
// a channels-first tensor needs no transposing. Values keep the order that they have in the tensor: `AlongRows` says
// that its pixels are adjacent, and not its channels. A `value` below counts through the chunks of a block.
template <int Pixels, bool AlongRows>
struct Fold {
  static constexpr int kPixels = Pixels, kChannels = 8 / Pixels;
  static constexpr bool kAlongRows = AlongRows;

  HALOCONV_DEVICE static int channel(u32 value) {
    return int(AlongRows || Pixels == 1 ? value / Pixels : value / 8 * kChannels + value % kChannels);
  }
  HALOCONV_DEVICE static int pixel(u32 value) { return int(AlongRows ? value % Pixels : value % 8 / kChannels); }
  HALOCONV_DEVICE static int value(u32 channel, int pixel) {
    return int(AlongRows ? channel * Pixels + pixel
                         : channel / kChannels * 8 + pixel * kChannels + channel % kChannels);
  }

  // Where a tap of one of a cell's output pixels lies in the folded filter. A cell has `Spread` wide pixels.
  struct Place {
    bool exists;  // Not if it meets a zero between the pixels of a strided gradient.
    int tap, pixel;
  };
  template <u32 Spread>
  HALOCONV_DEVICE static Place place(const Filter& filter, int tap, u32 output) {
    if constexpr (Pixels == 1) return {true, tap, 0};
    const u32 at = output * filter.axes[kColumn].step + tap * filter.dilation.value + filter.lead;
    return {at % Spread == 0, int(at / (Spread * Pixels) * Spread + Spread - 1 - output / Pixels),
            int(at / Spread % Pixels)};
  }

  // The reverse, with no spread: the tap, or a negative number.
  HALOCONV_DEVICE static int tap(const Filter& filter, int folded_tap, int output, int input) {
    int tap = folded_tap * Pixels + input - output * filter.axes[kColumn].step - filter.lead;
    return tap >= 0 && take_digit(tap, filter.dilation) == 0 && tap < filter.axes[kColumn].taps ? tap : -1;
  }
};

template <class Spec>
using FoldOf = Fold<Spec::kFold, Spec::kFoldsAlongRows != 0>;

}  // namespace haloconv::kernels::grouped
