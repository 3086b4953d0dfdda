#include "cuda/slabs.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "cuda/families/ordinary_cores.hpp"
#include "cuda/families/reduction.hpp"
#include "cuda/slab_recipes.hpp"
#include "cuda/unfused.hpp"

namespace haloconv::cuda {
namespace {

using core::Index;

SlabRecipes recipes_of(const core::Slabs& slabs, const Family& family, const core::Gpu& gpu) {
  std::vector<core::Convolution> parts;
  parts.reserve(slabs.count());
  for (Index number = 0; number < slabs.count(); ++number) parts.push_back(slabs[number].route.convolution);
  return {parts, family, gpu};
}

// The slab's box of the tensor that stays in place.
Rebinding box_of(const core::Slab& slab) {
  const core::Route& route = slab.route;
  if (route.gradient || route.replaces_other) return {.image = Place{Buffer::image, slab.offset}};
  if (route.convolution.pass == core::Pass::weight_gradient) return {.other = Place{Buffer::other, slab.offset}};
  Rebinding box{.output = Place{Buffer::output, slab.offset}};
  if (route.convolution.on_output.residual) box.residual = {Buffer::residual, slab.offset};
  return box;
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
  const SlabRecipes recipes = recipes_of(slabs, family, gpu);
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
  const SlabRecipes::ByGeometry recipes = recipes_of(slabs, family, gpu).like(config);
  Recipe all;
  for (Index number = 0; number < slabs.count(); ++number) {
    const core::Slab slab = slabs[number];
    Recipe part = with_passes(slab.route, gpu, recipes.at(geometry_of(slab.route.convolution)));
    if (number == 0) all = {.packing = part.packing, .tensor_cores = part.tensor_cores};
    all.packed_filter_bytes = std::max(all.packed_filter_bytes, part.packed_filter_bytes);
    all.scratch_bytes = std::max(all.scratch_bytes, part.scratch_bytes);
    part.launches.front().starts_early = false;  // The slab before it still reads the scratch.
    for (Launch& launch : part.launches) {
      launch.rebinding = within(box_of(slab), launch.rebinding);
      if (number > 0 && whole.pass == core::Pass::weight_gradient) launch.rebinding.beta = 1;
      all.launches.push_back(std::move(launch));
    }
  }
  if (core::carried_bytes(whole) > 0) carry_sums(all, whole, slabs[0].route.convolution.w);
  return with_passes(slabs.around(), gpu, std::move(all));
}

}  // namespace haloconv::cuda
