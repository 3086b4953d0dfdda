#include "cuda/slabs.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "core/error.hpp"
#include "cuda/families/ordinary_cores.hpp"
#include "cuda/families/reduction.hpp"
#include "cuda/unfused.hpp"

namespace haloconv::cuda {
namespace {

using core::Index;

bool packs_alike(const Recipe& a, const Recipe& b) {
  return std::ranges::equal(a.packing, b.packing, [](const Launch& left, const Launch& right) {
    return left.kernel == right.kernel && left.params == right.params;
  });
}

// All in which two slabs' convolutions can differ.
using Geometry = std::tuple<std::array<Index, 5>, std::array<Index, 5>, core::Axes>;
Geometry geometry_of(const core::Convolution& slab) { return {slab.x.sizes, slab.y.sizes, slab.pad}; }

// A config need not suit a slab of other sizes or padding: it may, say, have more splits than that has tiles. So each
// slab runs only what the family offers for it.
class Recipes {
 public:
  Recipes(const core::Slabs& slabs, const Family& family, const core::Gpu& gpu)
      : family_(family), gpu_(gpu), first_(slabs[0].route.convolution) {
    std::set<Geometry> seen{geometry_of(first_)};
    for (Index number = 1; number < slabs.count(); ++number) {
      const core::Convolution slab = slabs[number].route.convolution;
      if (!seen.insert(geometry_of(slab)).second) continue;
      others_.push_back({slab, family.adapt ? std::vector<core::Config>{} : family.candidates(slab, gpu).configs});
    }
  }

  // The config is the first slab's. Empty if another has none that reads the same packed filter.
  std::map<Geometry, Recipe> like(const core::Config& config) const {
    std::map<Geometry, Recipe> recipes;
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

 private:
  const Family& family_;
  const core::Gpu& gpu_;
  core::Convolution first_;
  std::vector<std::pair<core::Convolution, std::vector<core::Config>>> others_;
};

// Points a launch at the slab's box of the tensor that stays in place, unless it uses the scratch for that operand.
void aim(Rebinding& rebinding, const core::Slab& slab) {
  const auto move = [&](std::optional<Place>& place, Buffer buffer) {
    if (!place) place = {buffer, slab.offset};
  };
  const core::Route& route = slab.route;
  if (route.gradient || route.replaces_other) return move(rebinding.image, Buffer::image);
  if (route.convolution.pass == core::Pass::weight_gradient) return move(rebinding.other, Buffer::other);
  move(rebinding.output, Buffer::output);
  if (route.convolution.on_output.residual) move(rebinding.residual, Buffer::residual);
}

// The reductions of all slabs add up in f32, behind the rest of the scratch, and one more writes the gradient.
void carry_sums(Recipe& recipe, const core::Convolution& whole, const core::View& carried) {
  const Place place{Buffer::workspace, core::round_up(recipe.scratch_bytes, 256)};
  const Kernel rounding = reduction_kernel(whole.dtype);
  for (Launch& launch : recipe.launches) {
    if (launch.kernel != rounding) continue;
    launch.kernel = reduction_kernel(core::DType::f32);
    launch.rebinding.output = place;
    launch.rebinding.alpha = 1;
    launch.rebinding.beta = launch.rebinding.beta.value_or(0);
  }
  if (!recipe.launches.back().rebinding.alpha)
    core::fail(core::Failure::internal, "{} rounds a slab's gradient", recipe.launches.back().kernel.name);
  add_sum_of_partials(recipe, whole.dtype, whole.w, memory_order(carried), 1, whole.align);
  recipe.launches.back().rebinding.scratch = place;
  recipe.scratch_bytes = place.offset_bytes + core::carried_bytes(whole);
}

}  // namespace

Room room_for(const core::Convolution& whole, const core::Gpu& gpu, bool only_copies) {
  // A mere copy gets less, but smaller slabs would lose Winograd's gain to their last, partial waves.
  const Index most = only_copies ? std::min(Index{64} << 20, Index{gpu.multiprocessors} << 19)
                                 : std::min(Index{160} << 20, gpu.memory_bytes / 64);
  if (whole.pass != core::Pass::weight_gradient) return {most, most};
  // Its own scratch may be 192 MiB, or 128 in a slab. Slabs save nothing if their carried sums are as large as x.
  const Index carried = core::carried_bytes(whole), shared = most * 4 / 5;
  return {std::clamp(carried, most * 2 / 5, shared), std::max(shared - carried, most / 8)};
}

core::Candidates serving_all(const core::Slabs& slabs, const Family& family, const core::Gpu& gpu,
                             core::Candidates first) {
  if (first.configs.empty()) return first;
  const Recipes recipes(slabs, family, gpu);
  core::Candidates kept;
  for (std::size_t i = 0; i < first.configs.size(); ++i) {
    if (recipes.like(first.configs[i]).empty()) continue;
    kept.configs.push_back(std::move(first.configs[i]));
    kept.estimates.push_back(std::move(first.estimates[i]));
  }
  return kept.configs.empty() ? core::reject("none of its designs suits every slab") : kept;
}

Recipe in_slabs(const core::Slabs& slabs, const Family& family, const core::Gpu& gpu, const core::Config& config) {
  const core::Convolution& whole = slabs.around().convolution;
  const std::map<Geometry, Recipe> recipes = Recipes(slabs, family, gpu).like(config);
  Recipe all;
  for (Index number = 0; number < slabs.count(); ++number) {
    const core::Slab slab = slabs[number];
    Recipe part = with_passes(slab.route, gpu, recipes.at(geometry_of(slab.route.convolution)));
    if (number == 0) all = {part.packing, {}, part.packed_filter_bytes, 0, part.tensor_cores};
    all.scratch_bytes = std::max(all.scratch_bytes, part.scratch_bytes);
    part.launches.front().starts_early = false;  // The slab before it still reads the scratch.
    for (Launch& launch : part.launches) {
      aim(launch.rebinding, slab);
      if (number > 0 && whole.pass == core::Pass::weight_gradient) launch.rebinding.beta = 1;
      all.launches.push_back(std::move(launch));
    }
  }
  if (core::carried_bytes(whole) > 0) carry_sums(all, whole, slabs[0].route.convolution.w);
  return with_passes(slabs.around(), gpu, std::move(all));
}

}  // namespace haloconv::cuda
