#pragma once

#include <array>
#include <optional>

#include "core/route.hpp"

namespace haloconv::core {

// A box of the output's samples, planes and rows, as a route of its own.
struct Slab {
  Route route;
  Index output_offset = 0;  // In bytes. The residual has the same.
};

// A route that assembles the image of a forward pass or a data gradient, cut so that each assembled part is small.
class Slabs {
 public:
  // Nothing if no cut keeps the parts within `most_bytes` and the outputs aligned.
  static std::optional<Slabs> cut(const Route& whole, Index most_bytes);

  Index count() const;
  Slab operator[](Index number) const;
  // The passes before the first slab and after the last.
  const Route& around() const { return around_; }
  // The whole output over that of the first slab, which is the largest.
  double work_over_first() const;

 private:
  using Box = std::array<Index, 3>;  // Samples, planes, rows.

  explicit Slabs(const Route& whole);

  Index reach(int side) const;
  Index stride(int side) const;
  Index lead(int side) const;
  Index granule(int side) const;
  Index image_extent(int side, Index step) const;
  Index even_step(int side, Index most_extent) const;
  bool every_slab_reads(int side) const;

  Route around_;
  Assembly input_;
  Convolution whole_;
  View image_, output_;
  Index pixel_pitch_;  // Of the assembled image, in elements.
  Box step_{};
};

}  // namespace haloconv::core
