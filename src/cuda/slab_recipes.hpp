#pragma once

#include <map>
#include <span>
#include <tuple>

#include "cuda/family.hpp"

namespace haloconv::cuda {

// All in which two slabs' convolutions can differ.
using Geometry = std::tuple<std::array<core::Index, 5>, std::array<core::Index, 5>, core::Axes>;
inline Geometry geometry_of(const core::Convolution& slab) { return {slab.x.sizes, slab.y.sizes, slab.pad}; }

// A config need not suit a slab of other sizes or padding: it may, say, have more splits than that has tiles. So each
// slab runs only what the family offers for it.
class SlabRecipes {
 public:
  using ByGeometry = std::map<Geometry, Recipe>;

  SlabRecipes(std::span<const core::Convolution> slabs, const Family& family, const core::Gpu& gpu);

  // The config is the first slab's. Empty if another has none that reads the same packed filter.
  ByGeometry like(const core::Config& config) const;

 private:
  const Family& family_;
  const core::Gpu& gpu_;
  core::Convolution first_;
  std::vector<std::pair<core::Convolution, std::vector<core::Config>>> others_;
};

}  // namespace haloconv::cuda
