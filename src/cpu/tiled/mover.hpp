#pragma once

#include <array>
#include <cstddef>

#include "core/device.hpp"
#include "core/dtype.hpp"
#include "cpu/vector/kernels.hpp"

namespace haloconv::cpu {

using core::Index;

// Of an image: group, channel, batch, depth, height, width.
// Of a filter: group, output channel, input channel, depth, height, width.
using Dims = std::array<Index, 6>;
inline constexpr int kGroupDim = 0, kChannelDim = 1, kFirstAxisDim = 2, kFilterInputDim = 2, kWidthDim = 5;

// A box in a user's tensor, in elements.
struct Region {
  Index offset = 0;
  Dims count{}, strides{};
};

// Where a box lies in a staged block. Groups come in units, whose members are adjacent; so the first stride is that of
// a unit.
struct Layout {
  Dims strides{};
  Index elements = 0;
};

// Copies boxes between tensors of any type and strides, and staged blocks of float or double.
class Mover {
 public:
  Mover(core::VectorSet vectors, core::DType type, Index groups_per_unit);

  void load(const void* tensor, const Region& region, const Layout& layout, std::byte* staged) const;
  void store(const std::byte* staged, const Layout& layout, const Region& region, void* tensor) const;

 private:
  template <class Visit>
  void for_each_part(const Region& region, const Layout& layout, Visit visit) const;

  vector::Copier copier_;
  Index user_bytes_, staged_bytes_, groups_per_unit_;
};

}  // namespace haloconv::cpu
