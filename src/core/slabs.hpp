#pragma once

#include <array>
#include <optional>

#include "core/route.hpp"

namespace haloconv::core {

// One box of a convolution's pixels, as a route of its own. Of x and y, one is assembled. The other stays where it is,
// as does the residual, and the box starts `offset` bytes into those.
struct Slab {
  Route route;
  Index offset = 0;
};

// A route that assembles its input or its gradient, cut so that each assembled part is small. The boxes partition the
// *cells*: the tensor that is written, or y in a weight gradient. Each takes what it reads of the other, the *image*.
class Slabs {
 public:
  // Nothing if no cut keeps the parts within `most_bytes` and the tensors aligned. Winograd takes so many planes
  // together.
  static std::optional<Slabs> cut(const Route& whole, Index most_bytes, Index tile_planes = 2);

  Index count() const;
  Slab operator[](Index number) const;
  // The passes before the first slab and after the last, and the whole convolution.
  const Route& around() const { return around_; }
  // All cells over those of the first slab, which is the largest.
  double work_over_first() const;

 private:
  using Box = std::array<Index, 3>;  // Samples, planes, and rows or the positions of a line.

  struct Range {
    Index first, end;
  };

  // How one axis of the cells maps to the image's.
  struct Side {
    int axis = 0;
    Index cells = 1, image = 1, stride = 1, reach = 0, pad = 0;
    Index granule = 1;        // Of a step.
    Index image_granule = 1;  // Of the first position that a slab takes of the image.
    // The first slab has `head` cells more than a step, and the last up to `tail` more. The head is never less.
    Index head = 0, tail = 0;

    Index parts(Index step) const { return step >= cells ? 1 : ceil_div(cells - head - tail, step); }
    Range cells_of(Index step, Index part) const {
      return {part == 0 ? 0 : head + part * step, part + 1 == parts(step) ? cells : head + (part + 1) * step};
    }
  };

  // Steps are multiples of so many planes and rows.
  Slabs(const Route& whole, Index planes, Index rows);

  std::optional<Slabs> fewest(Index most_bytes) const;

  bool scatters() const { return around_.convolution.pass == Pass::data_gradient; }
  Side side_along(int axis, Index granule) const;
  Range read_by(const Side& side, Range cells) const;
  Index assembled_extent(const Side& side, Index step) const;
  Index even_step(const Side& side, Index most_extent) const;

  Route around_;
  Assembly assembly_;
  bool is_gradient_, assembles_cells_;
  View cells_, image_;
  Index pixel_pitch_;  // Of the assembled tensor, in elements.
  std::array<Side, 3> sides_;
  Box step_{};
};

// The f32 sums of a 16-bit weight gradient, which pass from slab to slab so that it is rounded once. 0 if there are
// none.
Index carried_bytes(const Convolution& whole);

}  // namespace haloconv::core
