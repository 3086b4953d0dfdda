#include "cuda/unfused.hpp"

#include <algorithm>
#include <numeric>

#include "cuda/assemble.hpp"
#include "cuda/norm/recipes.hpp"

namespace haloconv::cuda {
namespace {

using core::Index;

constexpr int kScratchAlignment = 16;

Place reserve(Recipe& recipe, const core::Assembly& assembly) {
  const Index offset = core::round_up(recipe.scratch_bytes, 256);
  recipe.scratch_bytes = offset + assembly.bytes();
  return {Buffer::workspace, offset};
}

// The launches that assemble tensors, none of which reads what another writes. So they run side by side, and beside the
// packing of the filter.
struct Prologue {
  std::vector<Launch> launches;

  void add(std::optional<Launch> launch, const Rebinding& rebinding) {
    if (!launch) return;
    launch->rebinding = rebinding;
    launch->starts_early = true;
    launches.push_back(std::move(*launch));
  }

  // The convolution's launches may read their operands before they wait.
  void put_before(std::vector<Launch>& others) const {
    if (launches.empty()) return;
    for (Launch& next : others) {
      next.starts_early = next.waits_first;
      if (core::product(next.grid) > 0) break;
    }
    others.insert(others.begin(), launches.begin(), launches.end());
  }
};

// A dense tensor of any layout moves fastest as one row of channels-last pixels.
core::Assembly flattened(const core::Assembly& copy) {
  const Index elements = copy.assembled.elements(), channels = std::gcd(elements, 64), pixels = elements / channels;
  if (copy.assembled.span() != elements || channels < 8) return copy;
  return core::copy_of({{1, channels, 1, 1, pixels}, {0, 1, 0, 0, channels}}, copy.dtype, copy.align);
}

Recipe summing(const core::Norm& norm, const core::Gpu& gpu) {
  Recipe recipe = norm_recipe(norm, gpu);
  for (Launch& launch : recipe.launches) {
    launch.rebinding = {.image = Place{Buffer::residual},
                        .other = Place{Buffer::output},
                        .bias = Place{Buffer::shift},
                        .norm_weight = Place{Buffer::scale},
                        .norm_weight_gradient = Place{Buffer::moments},
                        .norm_bias_gradient = Place{Buffer::moments, norm.parameters() * size_of(norm.real())}};
  }
  return recipe;
}

}  // namespace

// The scratch holds the convolution's own, then the assembled tensors. The pass over the output reuses it.
Recipe with_passes(const core::Route& route, const core::Gpu& gpu, Recipe recipe) {
  if (route.is_direct()) return recipe;
  const core::Convolution& convolution = route.convolution;
  Recipe finish;
  if (route.activation || route.moments) {
    finish = finish_output(route.output(), convolution.dtype, convolution.align, route.activation, route.moments, gpu);
  }
  if (route.norm) {
    finish = norm_recipe(*route.norm, gpu);
    finish.launches.at(0).rebinding = {.image = Place{Buffer::output}, .norm_weight = Place{Buffer::gain}};
  }
  if (route.sums) finish = summing(*route.sums, gpu);

  Rebinding inner;
  std::optional<Place>& input = route.replaces_other ? inner.other : inner.image;
  if (route.input) input = reserve(recipe, *route.input);
  std::optional<Place>& y_copy = route.replaces_other ? inner.image : inner.other;
  if (route.y_copy) y_copy = reserve(recipe, *route.y_copy);
  if (route.gradient) inner.output = reserve(recipe, *route.gradient);
  if (route.gradient || route.residual) inner.beta = route.residual ? 1 : 0;
  for (Launch& launch : recipe.launches) launch.rebinding = within(inner, launch.rebinding);

  Prologue prologue;
  if (route.residual) {
    const core::Assembly copy = flattened(*route.residual);
    prologue.add(assembling(copy, copy.parts[0], copy.align), {.image = Place{Buffer::residual}});
  }
  if (route.y_copy) {
    prologue.add(assembling(*route.y_copy, route.y_copy->parts[0], kScratchAlignment),
                 {.image = Place{route.replaces_other ? Buffer::image : Buffer::other}, .output = y_copy});
  }
  if (route.input) {
    for (const core::Part& part : route.input->parts) {
      const Buffer source = part.is_x2 ? Buffer::x2 : route.replaces_other ? Buffer::other : Buffer::image;
      prologue.add(assembling(*route.input, part, kScratchAlignment), {.image = Place{source}, .output = input});
    }
  }
  prologue.put_before(recipe.launches);
  if (route.gradient) {
    for (const core::Part& part : route.gradient->parts) {
      std::optional<Launch> launch = assembling_gradient(*route.gradient, part);
      if (!launch) continue;
      launch->rebinding = {.image = inner.output, .output = Place{part.is_x2 ? Buffer::x2_gradient : Buffer::output}};
      recipe.launches.push_back(std::move(*launch));
    }
  }
  recipe.launches.insert(recipe.launches.end(), finish.launches.begin(), finish.launches.end());
  recipe.scratch_bytes = std::max(recipe.scratch_bytes, finish.scratch_bytes);
  return recipe;
}

}  // namespace haloconv::cuda
