#include "cpu/tiled/axis.hpp"

#include <numeric>

namespace haloconv::cpu {

Index Axis::window_step(Index tile_outputs, Index tile_taps) const {
  if (backwards) return 1;
  if (tile_taps == 1) return stride;
  return tile_outputs == 1 ? dilation : std::gcd(stride, dilation);
}

Index Axis::window_size(Index tile_outputs, Index tile_taps) const {
  const Index reach = (tile_taps - 1) * dilation;
  if (backwards) return (tile_outputs - 1 + reach) / stride + 1;
  return ((tile_outputs - 1) * stride + reach) / window_step(tile_outputs, tile_taps) + 1;
}

Range Axis::window(Range output_range, Range tap_range, Index step) const {
  const Index reach = (tap_range.count - 1) * dilation;
  if (!backwards) {
    return {output_range.first * stride - pad + tap_range.first * dilation,
            ((output_range.count - 1) * stride + reach) / step + 1};
  }
  const Index start = output_range.first + pad - tap_range.first * dilation;
  const Index first = -core::floor_div(reach - start, stride);
  return {first, core::floor_div(start + output_range.count - 1, stride) - first + 1};
}

Phase Axis::phase(Range output_range, Range tap_range, Index step, Index index) const {
  const Index window_first = window(output_range, tap_range, step).first;
  Phase phase{{0, 1}, {tap_range.first, 1}, output_range.count, tap_range.count, 0, stride / step, dilation / step};
  if (backwards) {
    const Index common = std::gcd(stride, dilation);
    const Index start = output_range.first + index + pad - tap_range.first * dilation;
    // The first tap that lands on a multiple of the stride.
    const Index advance = dilation % stride;
    Index skipped = 0;
    for (Index rest = core::floor_mod(start, stride); rest != 0 && skipped < tap_range.count; ++skipped) {
      rest += rest < advance ? stride - advance : -advance;
    }
    phase.output = {index, stride};
    phase.outputs = core::ceil_div(output_range.count - index, stride);
    phase.tap = {tap_range.first + skipped, stride / common};
    phase.taps = core::ceil_div(tap_range.count - skipped, phase.tap.step);
    if (phase.taps > 0) phase.window_first = (start - skipped * dilation) / stride - window_first;
    phase.window_per_output = 1;
    phase.window_per_tap = -dilation / common;
  }
  // Steps that are never taken can be as large as an Index.
  if (phase.outputs == 1) phase.output.step = phase.window_per_output = 0;
  if (phase.taps <= 1) phase.tap.step = phase.window_per_tap = 0;

  const auto meets_only_padding = [&](Index tap) {
    const Index lowest = window_first + (phase.window_first + tap * phase.window_per_tap) * step;
    return lowest >= image || lowest + (phase.outputs - 1) * phase.window_per_output * step < 0;
  };
  while (phase.taps > 0 && meets_only_padding(phase.taps - 1)) --phase.taps;
  for (; phase.taps > 0 && meets_only_padding(0); --phase.taps) {
    phase.tap.first += phase.tap.step;
    phase.window_first += phase.window_per_tap;
  }
  return phase;
}

}  // namespace haloconv::cpu
