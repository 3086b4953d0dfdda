#include "cuda/families/transform/family.hpp"

#include <algorithm>

#include "cuda/families/transform/design.hpp"
#include "cuda/families/transform/fallback.hpp"
#include "cuda/rates.hpp"
#include "cuda/slab_recipes.hpp"

namespace haloconv::cuda::transform {
namespace {

using core::Convolution;
using core::Index;

constexpr std::size_t kMostOfADesign = 4;
// Where nothing was measured, a near tie is not worth the workspace, or the further kernels to compile.
constexpr double kLeadNeeded = 1.1;

SlabRecipes inner_recipes(const Design& design, const Family& inner, const core::Gpu& gpu) {
  std::vector<Convolution> slabs(design.slabs.size());
  std::ranges::transform(design.slabs, slabs.begin(), &Part::inner);
  return {slabs, inner, gpu};
}

// Both buffers start with what the inner family keeps there. A filter's terms are part of its packing.
struct Layout {
  Index scratch_bytes = 0, packed_bytes = 0;
  Place image, other, sums, image_scales, other_scales;
  std::optional<Recipe> fallback;  // It takes the scratch in front of the scales.

  Layout(const Convolution& c, const Design& design, const SlabRecipes::ByGeometry& inner, const core::Gpu& gpu) {
    for (const auto& [geometry, recipe] : inner) {
      scratch_bytes = std::max(scratch_bytes, recipe.scratch_bytes);
      packed_bytes = std::max(packed_bytes, recipe.packed_filter_bytes);
    }
    const auto largest = [&](Side Part::*side) {
      Index bytes = 0;
      for (const Part& slab : design.slabs) bytes = std::max(bytes, (slab.*side).bytes);
      return bytes;
    };
    const Buffer of_other =
        design.whole.inner.pass == core::Pass::weight_gradient ? Buffer::workspace : Buffer::packed_filter;
    image = reserve(Buffer::workspace, largest(&Part::image));
    other = reserve(of_other, largest(&Part::other));
    sums = reserve(Buffer::workspace, design.combines ? largest(&Part::result) : 0);
    if (design.image_scales != Scaled::nothing) fallback = transform::fallback(c, gpu, scratch_bytes);
    if (fallback) scratch_bytes = std::max(scratch_bytes, fallback->scratch_bytes);
    image_scales = reserve(Buffer::workspace, scales_bytes(design.whole.image.lines.view, design.image_scales, gpu));
    other_scales = reserve(of_other, scales_bytes(design.whole.other.lines.view, design.other_scales, gpu));
  }

 private:
  Place reserve(Buffer buffer, Index bytes) {
    Index& end = buffer == Buffer::workspace ? scratch_bytes : packed_bytes;
    const Place place{buffer, core::round_up(end, 256)};
    end = place.offset_bytes + bytes;
    return place;
  }
};

class Builder {
 public:
  Builder(const Convolution& c, const Design& design, const SlabRecipes::ByGeometry& inner, const core::Gpu& gpu)
      : c_(c), design_(design), inner_(inner), gpu_(gpu), at_(c, design, inner, gpu) {}

  Recipe build() {
    const bool is_wgrad = c_.pass == core::Pass::weight_gradient;
    const Part& whole = design_.whole;
    if (design_.image_scales != Scaled::nothing) add_scales(is_wgrad ? recipe_.launches : recipe_.packing);
    if (!is_wgrad) {
      recipe_.packing.push_back(terms_of(whole, Buffer::other));
      for (Launch launch : inner_.at(geometry_of(design_.slabs[0].inner)).packing) {
        launch.rebinding.other = at_.other;
        recipe_.packing.push_back(std::move(launch));
      }
    }
    for (const Part& slab : design_.slabs) {
      recipe_.launches.push_back(terms_of(slab, Buffer::image));
      if (is_wgrad) recipe_.launches.push_back(terms_of(slab, Buffer::other));
      add_inner(slab, is_wgrad && &slab != design_.slabs.data());
      if (design_.combines && !is_wgrad) add_combining(slab, image_scales_of(slab), at_.other_scales);
    }
    if (is_wgrad) add_combining(whole, at_.other_scales, at_.image_scales);
    if (at_.fallback) add_fallback();
    return std::move(recipe_);
  }

 private:
  void add_scales(std::vector<Launch>& of_other) {
    const Lines &image = design_.whole.image.lines, &other = design_.whole.other.lines;
    std::ranges::move(
        find_scales(other, Buffer::other, design_.other_scales, design_.algorithm.other, at_.other_scales, {}, gpu_),
        std::back_inserter(of_other));
    std::ranges::move(find_scales(image, Buffer::image, design_.image_scales, design_.algorithm.image, at_.image_scales,
                                  verdict_behind(at_.other_scales, other.view, design_.other_scales), gpu_),
                      std::back_inserter(recipe_.launches));
    verdict_ = verdict_behind(at_.image_scales, image.view, design_.image_scales);
  }

  // Only one of the two ways may write the result, since beta reads it.
  void add_writer(Launch launch, Guard guard) {
    if (verdict_) launch.kernel.guard = guard;
    launch.rebinding.verdict = verdict_;
    recipe_.launches.push_back(std::move(launch));
  }

  void add_fallback() {
    for (Launch& launch : at_.fallback->launches) {
      launch.serves_any_layer = true;
      add_writer(std::move(launch), Guard::fallback);
    }
  }

  Place image_scales_of(const Part& slab) const {
    return at_.image_scales.further(design_.image_scales == Scaled::samples ? 4 * slab.first_sample : 0);
  }

  Launch terms_of(const Part& part, Buffer buffer) const {
    if (buffer == Buffer::image) {
      Launch launch = make_terms(part.image.lines, design_.algorithm.image, part.image.terms, design_.image_scales);
      launch.rebinding = {.output = at_.image, .x_scale = image_scales_of(part)};
      return launch;
    }
    Launch launch = make_terms(part.other.lines, design_.algorithm.other, part.other.terms, design_.other_scales);
    launch.rebinding = {.image = Place{Buffer::other}, .output = at_.other, .x_scale = at_.other_scales};
    return launch;
  }

  void add_inner(const Part& slab, bool adds_to_sums) {
    const Index offset = slab.result.lines.origin * core::size_of(c_.dtype);
    Rebinding rebinding{
        .output = Place{Buffer::output, offset}, .x_scale = image_scales_of(slab), .w_scale = at_.other_scales};
    if (c_.on_output.residual) rebinding.residual = {Buffer::residual, offset};
    if (design_.combines)
      rebinding = {.output = at_.sums, .alpha = 1, .beta = adds_to_sums ? 1 : 0, .drops_bias = true};
    rebinding.image = at_.image;
    rebinding.other = at_.other;
    const std::size_t first = recipe_.launches.size();
    for (Launch launch : inner_.at(geometry_of(slab.inner)).launches) {
      launch.rebinding = rebinding;
      add_writer(std::move(launch), design_.combines ? Guard::none : Guard::usual);
    }
    recipe_.launches[first].starts_early = false;  // It reads its image before it waits.
  }

  void add_combining(const Part& part, Place of_samples, Place of_channels) {
    Launch launch = combine_terms(part.result.terms, design_.algorithm.result, part.result.lines,
                                  design_.image_scales != Scaled::nothing, c_.on_output);
    launch.rebinding = {.image = at_.sums, .x_scale = of_samples, .w_scale = of_channels};
    add_writer(std::move(launch), Guard::usual);
  }

  const Convolution& c_;
  const Design& design_;
  const SlabRecipes::ByGeometry& inner_;
  const core::Gpu& gpu_;
  Layout at_;
  std::optional<Place> verdict_;
  Recipe recipe_{.packed_filter_bytes = at_.packed_bytes, .scratch_bytes = at_.scratch_bytes, .tensor_cores = true};
};

// Of all but the inner convolutions.
double cycles_of_passes(const Design& design, const core::Gpu& gpu) {
  constexpr double kShareOfACopy = 0.9;
  const bool is_wgrad = design.whole.inner.pass == core::Pass::weight_gradient;
  double bytes = 0, launches = 0;
  const auto add = [&](const Side& side, bool with_terms) {
    bytes += 1.0 * side.lines.view.elements() * core::size_of(side.lines.dtype) + (with_terms ? side.bytes : 0);
    launches += with_terms ? 1 : 2;
  };
  if (design.image_scales != Scaled::nothing) add(design.whole.image, false), add(design.whole.other, false);
  if (design.image_scales != Scaled::nothing) launches += is_wgrad ? 2 : 1;  // The fallback's.
  const Side& filter = is_wgrad ? design.whole.result : design.whole.other;
  add(filter, true);
  bytes += filter.bytes;  // Fitted on an H100, where a large filter's terms cost twice their writing.
  for (const Part& slab : design.slabs) {
    add(slab.image, true);
    if (design.combines) add(is_wgrad ? slab.other : slab.result, true);
  }
  return bytes / (kShareOfACopy * rates_of(gpu).bytes_per_cycle) + launches * kNextLaunchCycles;
}

// `ask` gives the inner family's candidates for the first slab.
template <class Ask>
core::Candidates candidates_with(const Knobs& knobs, const Family& inner, const Convolution& c, const core::Gpu& gpu,
                                 const Ask& ask) {
  const std::optional<Design> design = design_of(c, gpu, knobs);
  if (!design) return {};
  core::Candidates first = ask(design->slabs[0].inner), kept;
  if (first.configs.empty()) return {};
  const SlabRecipes recipes = inner_recipes(*design, inner, gpu);
  const double passes = cycles_of_passes(*design, gpu);
  for (std::size_t i = 0; i < first.configs.size() && kept.configs.size() < kMostOfADesign; ++i) {
    const SlabRecipes::ByGeometry parts = recipes.like(first.configs[i]);
    if (parts.empty()) continue;
    const Layout layout(c, *design, parts, gpu);
    if (design->image_scales != Scaled::nothing && !layout.fallback) break;
    if (core::round_up(layout.scratch_bytes, 256) + layout.packed_bytes > c.spare_bytes) continue;
    core::Config& config = kept.configs.emplace_back(std::move(first.configs[i]));
    config.knobs.add("terms", knobs.terms);
    if (knobs.terms > 1) config.knobs.add("along", knobs.axis + 1);
    core::Estimate& estimate = kept.estimates.emplace_back(std::move(first.estimates[i]));
    const double products = estimate.cycles * design->work_over_first;
    estimate.cycles = gpu.arch == 90 ? kPaceOfFewerProducts * products + passes : kLeadNeeded * (products + passes);
  }
  return kept;
}

// Leaves the inner family's knobs.
Knobs take_knobs(core::Config& config) {
  return {static_cast<int>(config.knobs.take("terms").value()),
          static_cast<int>(config.knobs.take("along").value_or(1) - 1)};
}

}  // namespace

core::Candidates candidates(const Family& inner, const Convolution& c, const core::Gpu& gpu) {
  core::Candidates all = inner.candidates(c, gpu);
  const auto ask = [&](const Convolution& part) { return inner.candidates(part, gpu); };
  for (const Knobs& knobs : knobs_for(c, gpu)) add_in_order(all, candidates_with(knobs, inner, c, gpu, ask));
  return all;
}

core::Candidates adapt(const Family& inner, const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  if (!config.knobs.contains("terms")) return inner.adapt(c, gpu, config);
  core::Config rest = config;
  const Knobs knobs = take_knobs(rest);
  if (std::ranges::count(knobs_for(c, gpu), knobs) == 0) return core::reject("it cannot run on those terms");
  return candidates_with(knobs, inner, c, gpu, [&](const Convolution& part) { return inner.adapt(part, gpu, rest); });
}

Recipe recipe(const Family& inner, const Convolution& c, const core::Gpu& gpu, const core::Config& config) {
  if (!config.knobs.contains("terms")) return inner.recipe(c, gpu, config);
  core::Config rest = config;
  const Design design = design_of(c, gpu, take_knobs(rest)).value();
  return Builder(c, design, inner_recipes(design, inner, gpu).like(rest), gpu).build();
}

}  // namespace haloconv::cuda::transform
