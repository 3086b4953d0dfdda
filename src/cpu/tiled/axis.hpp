#pragma once

#include "core/integers.hpp"

namespace haloconv::cpu {

using core::Index;

struct Range {
  Index first = 0, count = 0;
};

// first, first + step, ...
struct Progression {
  Index first = 0, step = 0;
};

// Outputs that use the same taps. Output j and tap i meet at window position
// window_first + j * window_per_output + i * window_per_tap.
struct Phase {
  Progression output;  // From the start of the range.
  Progression tap;     // From the start of the filter.
  Index outputs = 0, taps = 0;
  Index window_first = 0, window_per_output = 0, window_per_tap = 0;
};

// One axis of a pass. Forwards, output o and tap t read the image at o * stride + t * dilation - pad. Backwards (the
// data gradient) the roles are exchanged, and outputs fall into `stride` phases, each with its own share of the taps:
// so nothing is multiplied by the zeros that a stride would insert.
struct Axis {
  Index image = 1, outputs = 1, taps = 1;
  Index stride = 1, dilation = 1, pad = 0;
  bool backwards = false;

  bool is_pointwise() const { return taps == 1 && stride == 1 && pad == 0 && image == outputs; }
  Index phase_period() const { return backwards ? stride : 1; }

  // For tiles of at most this many outputs and taps: how far apart the positions of a window lie in the image.
  Index window_step(Index tile_outputs, Index tile_taps) const;
  // The most positions in such a window.
  Index window_size(Index tile_outputs, Index tile_taps) const;

  // The window of image positions that these outputs need for these taps. It may reach into the padding.
  Range window(Range output_range, Range tap_range, Index step) const;
  // For index < min(phase_period(), output_range.count). Leaves out the taps that would meet only padding.
  Phase phase(Range output_range, Range tap_range, Index step, Index index) const;
};

}  // namespace haloconv::cpu
