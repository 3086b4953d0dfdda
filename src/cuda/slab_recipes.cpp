#include "cuda/slab_recipes.hpp"

#include <algorithm>
#include <set>

namespace haloconv::cuda {
namespace {

bool packs_alike(const Recipe& a, const Recipe& b) {
  return std::ranges::equal(a.packing, b.packing, [](const Launch& left, const Launch& right) {
    return left.kernel == right.kernel && left.params == right.params;
  });
}

}  // namespace

SlabRecipes::SlabRecipes(std::span<const core::Convolution> slabs, const Family& family, const core::Gpu& gpu)
    : family_(family), gpu_(gpu), first_(slabs[0]) {
  std::set<Geometry> seen{geometry_of(first_)};
  for (const core::Convolution& slab : slabs) {
    if (!seen.insert(geometry_of(slab)).second) continue;
    others_.emplace_back(slab, family.adapt ? std::vector<core::Config>{} : family.candidates(slab, gpu).configs);
  }
}

SlabRecipes::ByGeometry SlabRecipes::like(const core::Config& config) const {
  ByGeometry recipes;
  const Recipe& first = recipes[geometry_of(first_)] = family_.recipe(first_, gpu_, config);
  for (const auto& [slab, candidates] : others_) {
    std::vector<core::Config> offered = family_.adapt ? family_.adapt(slab, gpu_, config).configs : candidates;
    std::ranges::stable_partition(offered, [&](const core::Config& each) { return each == config; });
    const auto serves = [&, &slab = slab](const core::Config& each) {
      return packs_alike(first, recipes[geometry_of(slab)] = family_.recipe(slab, gpu_, each));
    };
    if (std::ranges::none_of(offered, serves)) return {};
  }
  return recipes;
}

}  // namespace haloconv::cuda
